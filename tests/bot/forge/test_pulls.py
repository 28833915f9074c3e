from zlib import crc32

import anyio
import pytest

from bot.forge.errors import InvalidRequest
from bot.forge.forges import Forges
from bot.forge.github.settings import GitHubSettings
from bot.problem import Problem
from tests.standins.github.branches import push


def open_pull(shop, head=None, branch="fix", **changes):
    details = {"base": "main", "title": "Mend it", "body": "Why."} | changes
    return shop.open_pull(head or shop, branch, **details)


async def test_a_draft_is_opened_once_then_found_and_edited(github, shop):
    branch = "forkbot/a+b#c"
    commit = push(github.repo, branch)
    pull = await open_pull(shop, branch=branch)
    url = f"{shop.url}/pull/1"
    assert (pull.number, pull.url, pull.title, pull.body) == (1, url, "Mend it", "Why.")
    assert (pull.state, pull.draft, pull.from_fork) == ("open", True, False)
    assert (pull.base, pull.head, pull.commit) == ("main", branch, commit)
    assert await open_pull(shop, branch=pull.head, title="Again") == pull
    assert await shop.update_pull(1) == pull
    edited = await shop.update_pull(1, body="")
    assert (edited.title, edited.body) == ("Mend it", "")
    github.merge(1, squash=True)
    merged = await shop.pull(1)
    assert (merged.state, merged.commit) == ("merged", commit)
    assert commit not in github.repo.git("rev-list", "main")


async def test_two_at_once_get_the_same_one(github, shop):
    push(github.repo, "fix")
    numbers = []

    async def click():
        numbers.append((await open_pull(shop)).number)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(click)
        tasks.start_soon(click)
    assert numbers == [1, 1]
    assert all("already exists" in refusal for refusal in github.refused)
    github.refused.clear()


@pytest.mark.parametrize("name", ["acme-bot/shop", "acme/shop-fork"])
async def test_a_forks_branch_is_told_from_its_namesake(github, forge, shop, number, name):
    fork = forge.repository(github.fork("acme/shop", name).upper().replace("HTTP", "http"))
    commit = push(github.repos[name], "fix", "tax.py")
    pull = await open_pull(shop, fork)
    assert (pull.number, pull.from_fork, github.pulls[1].commit) == (2, True, commit)
    assert await open_pull(shop, fork) == pull
    assert (await open_pull(shop)).number == number


async def test_it_does_without_a_draft_and_without_maintainers_edits(github, forge, shop):
    github.has_drafts = github.fork_collab = False
    fork = forge.repository(github.fork("acme/shop", "bots/shop"))
    push(github.repos["bots/shop"], "fix")
    assert (await open_pull(shop, fork)).draft is False
    assert len(github.refused) == 2
    github.refused.clear()


async def test_title_and_body_are_cut_to_fit_and_keep_the_credits(github, shop):
    push(github.repo, "fix")
    pull = await open_pull(shop, title="A\ntitle " * 99, body="é" * 70_000 + "Asked by Alice")
    assert (len(pull.title), pull.title[:9], len(pull.body)) == (240, "A title A", 65_536)
    assert pull.body.endswith("Asked by Alice")


async def test_a_refusal_comes_in_githubs_words(github, shop):
    github.repo.git("branch", "fix", "main")
    with pytest.raises(InvalidRequest, match="No commits between main and fix"):
        await open_pull(shop)
    with pytest.raises(InvalidRequest, match="`base` is invalid"):
        await open_pull(shop, base="gone")
    github.refused.clear()


async def test_a_renamed_repository_is_followed_and_remembered(github, connect, shop, number):
    github.rename("acme/shop", "emca/store")
    assert (await shop.update_pull(number, title="New")).url.endswith("/emca/store/pull/1")
    github.requests.clear()
    await shop.pull(number)
    assert github.requests == [("GET", "/repos/emca/store/pulls/1", 200)]
    unaware = connect().repository(shop.url)
    assert (await open_pull(unaware)).title == "New"


async def test_commits_are_by_the_setting_or_by_the_accounts_no_reply_address(github, connect):
    url, forge = github.repo.url, connect()
    assert await connect(None).commit_author(url) is None
    assert await forge.commit_author("https://example.com/acme/shop") is None
    github.fail_once(403, "Resource not accessible by integration", at="/user")
    assert await forge.commit_author(url) is None
    github.fail_once(502, "Bad Gateway", at="/user")
    with pytest.raises(Problem, match="Try again"):
        await forge.commit_author(url)
    address = f"{crc32(b'forkbot-operator')}+forkbot-operator@users.noreply.127.0.0.1"
    assert await forge.commit_author(url) == f"forkbot-operator <{address}>"

    chosen = Forges([GitHubSettings(commit_author="Shop Bot <bot@example.com>")], {}, None)
    assert await chosen.commit_author("/srv/shop") == "Shop Bot <bot@example.com>"


@pytest.mark.parametrize("text", ["Ada", "ada@example.com", "<a@example.com>", "A\nB <a@b.c>"])
def test_an_author_needs_a_name_and_an_address_on_one_line(text):
    for table in ({"commit_author": text}, {"co_authors": {"U1": text}}):
        with pytest.raises(ValueError, match="a name and an address"):
            GitHubSettings(**table)


async def test_the_right_to_open_a_pull_request_is_tried_without_opening_one(github, forge, shop):
    fork = forge.repository(github.fork("acme/shop", "acme-bot/shop"))
    stranger = forge.repository(github.host("acme-bot/blog", github.repo.folder))
    for head in (shop, fork):
        await shop.forge.require_right_to_open_pulls(head.name)
        assert "No commits between main and main" in github.refused.pop()
    with pytest.raises(Problem, match="acme-bot/blog is no fork of acme/shop"):
        await shop.forge.require_right_to_open_pulls(stranger.name)
    github.deny("pull_requests=write")
    with pytest.raises(Problem, match='"Pull requests: write"'):
        await shop.forge.require_right_to_open_pulls(shop.name)
    assert github.pulls == []


@pytest.mark.parametrize(
    ("status", "words"),
    [(405, "Read-only mirror"), (400, "Bad Request"), (422, "not all refs are readable")],
)
async def test_another_refusal_does_not_pass_for_that_right(github, shop, status, words):
    github.fail_once(status, words, at="/pulls")
    with pytest.raises(Problem, match=words):
        await shop.forge.require_right_to_open_pulls(shop.name)
    github.refused.clear()


async def test_an_account_that_may_only_read_needs_a_fork(github, forge, shop):
    fork = forge.repository(github.fork("acme/shop", "acme-bot/shop"))
    github.repo.writable = False
    await shop.forge.require_right_to_open_pulls(fork.name)
    assert "must be a collaborator" in github.refused.pop()
    with pytest.raises(Problem, match="may not write to acme/shop"):
        await shop.forge.require_right_to_open_pulls(shop.name)


async def test_a_fine_grained_token_cannot_serve_a_fork_of_another_owner(github, connect):
    github.use_fine_grained_token("acme-bot")
    github.repo.public, forge = True, connect(github.token)
    shop, fork = map(forge.repository, (github.repo.url, github.fork("acme/shop", "acme-bot/shop")))
    push(github.repos["acme-bot/shop"], "fix")
    with pytest.raises(Problem, match="serves one owner only"):
        await shop.forge.require_right_to_open_pulls(fork.name)
    with pytest.raises(Problem, match="serves one owner only"):
        await shop.open_pull(fork, "fix", base="main", title="Fix", body="")
