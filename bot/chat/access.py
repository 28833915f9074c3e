"""Decides who may use the bot, and which repositories may be used in a channel."""

from collections.abc import Mapping
from dataclasses import dataclass

from bot.branches.branch import Branch
from bot.branches.records import SessionTarget
from bot.branches.settings import RepoSettings
from bot.chat.events import ChatEvent, Person
from bot.problem import Problem


@dataclass(frozen=True)
class Access:
    """One platform's lists of allowed people and maintainers, as ids of users or of roles."""

    allowed: frozenset[str] = frozenset()
    maintainers: frozenset[str] = frozenset()
    setting: str = ""
    """The setting that holds `allowed`. The message that refuses a person names it."""

    def admits(self, person: Person) -> bool:
        """Return whether a person may use the bot. With no list, every member may."""
        return _is_listed(person, self.allowed) if self.allowed else person.member

    def is_maintainer(self, person: Person) -> bool:
        """Return whether a person is a maintainer. With no list, everyone is."""
        return not self.maintainers or _is_listed(person, self.maintainers)


def require_access(
    access: Access, repos: Mapping[str, RepoSettings], event: ChatEvent, branch: Branch | None
) -> None:
    """Raise a `Problem` unless the event's author may use the bot and the branch's repositories."""
    if not access.admits(event.author):
        raise Problem(
            f"You may not use forkbot here. Its operator lists all who may in {access.setting}."
        )
    usable = usable_repos(repos, event)
    used = [branch.target.repo, *(each.name for each in branch.other_repos)] if branch else []
    if repo := next((name for name in used if name and name not in usable), None):
        raise Problem(
            f"`{repo}` may no longer be used in this channel. The operator can add "
            f"`{event.place.channel}` to `repos.{repo}.channels`."
        )


def target_in(event: ChatEvent, repo: str | None, others: tuple[str, ...] = ()) -> SessionTarget:
    """Return the target for a new session in an event's channel."""
    return SessionTarget(repo=repo, others=others, channel=event.place.channel, shared=event.shared)


def usable_repos(repos: Mapping[str, RepoSettings], event: ChatEvent) -> list[str]:
    """Return the repositories that may be used in an event's channel, or raise if none may."""
    channel, shared = event.place.channel, event.shared
    usable = [name for name, repo in repos.items() if repo.is_usable_in(channel, shared=shared)]
    if usable:
        return usable
    reason = (
        "This channel is shared with another organisation, so I don't work here."
        if shared
        else "No repository is set up for this channel."
    )
    raise Problem(f"{reason} The operator can add `{channel}` to a repository's `channels`.")


def default_repo(repos: Mapping[str, RepoSettings], event: ChatEvent) -> str | None:
    """Return the channel's own repository, or the only usable one, or None if there are several."""
    usable = usable_repos(repos, event)
    likely = [name for name in usable if repos[name].channels] or usable
    return likely[0] if len(likely) == 1 else None


def pick_repo(
    repos: Mapping[str, RepoSettings], event: ChatEvent, target: SessionTarget, named: str | None
) -> tuple[str | None, str | None]:
    """Return the name that the person means, and the usable repository of that name, if any."""
    # After a name was refused, the default is no answer, because the person meant another.
    wanted = named or target.repo or (None if target.unsure else default_repo(repos, event))
    usable = usable_repos(repos, event)
    # Phones capitalise. An exact match comes first, for names that differ only in case.
    alike = [name for name in usable if name.lower() == (wanted or "").lower()]
    return wanted, wanted if wanted in usable else next(iter(alike), None)


def _is_listed(person: Person, ids: frozenset[str]) -> bool:
    return not ids.isdisjoint({person.id, *person.roles})
