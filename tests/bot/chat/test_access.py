import pytest

from bot.branches.settings import RepoSettings
from bot.chat.access import Access, default_repo, usable_repos
from bot.chat.events import ChatEvent, Person, Place
from bot.problem import Problem

MEMBER, GUEST = Person("U1", "member", member=True), Person("U2", "guest", frozenset({"R1"}))
REPOS = {"open": RepoSettings(url="a"), "kept": RepoSettings(url="b", channels=["C1"])}


def event_in(channel, shared=False):
    return ChatEvent(place=Place(channel), author=MEMBER, shared=shared, reply_ephemeral=None)


@pytest.mark.parametrize(
    ("allowed", "admitted"),
    [([], [MEMBER]), (["U2"], [GUEST]), (["R1"], [GUEST]), (["U1", "U2"], [MEMBER, GUEST])],
)
def test_members_are_admitted_unless_a_list_says_who(allowed, admitted):
    assert list(filter(Access(frozenset(allowed)).admits, [MEMBER, GUEST])) == admitted


def test_a_channels_own_repository_is_its_default():
    assert usable_repos(REPOS, event_in("C1")) == ["open", "kept"]
    assert (default_repo(REPOS, event_in("C1")), default_repo(REPOS, event_in("C2"))) == (
        "kept",
        "open",
    )


def test_a_channel_shared_with_another_organisation_gets_only_what_lists_it():
    assert usable_repos(REPOS, event_in("C1", shared=True)) == ["kept"]
    with pytest.raises(Problem, match="shared with another organisation"):
        usable_repos(REPOS, event_in("C2", shared=True))
