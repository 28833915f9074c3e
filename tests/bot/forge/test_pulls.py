import anyio
import pytest

from bot.forge.failures import Invalid
from bot.forge.items import Pull
from tests.standins.github.branches import push


def opened(shop, head=None, branch="fix", **changes):
    details = {"base": "main", "title": "Mend it", "body": "Why."} | changes
    return shop.open_pull(head or shop, branch, **details)


async def test_a_draft_is_opened_once_then_found_and_edited(github, shop):
    branch = "forkbot/a+b#c"
    commit = push(github.repo, branch)
    pull = await opened(shop, branch=branch)
    url = f"{shop.url}/pull/1"
    assert pull == Pull(1, url, "Mend it", "Why.", "open", True, "main", branch, False, commit)
    assert await opened(shop, branch=pull.head, title="Again") == pull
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
        numbers.append((await opened(shop)).number)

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
    pull = await opened(shop, fork)
    assert (pull.number, pull.from_fork, github.pulls[1].commit) == (2, True, commit)
    assert await opened(shop, fork) == pull
    assert (await opened(shop)).number == number


async def test_it_does_without_a_draft_and_without_maintainers_edits(github, forge, shop):
    github.has_drafts = github.fork_collab = False
    fork = forge.repository(github.fork("acme/shop", "bots/shop"))
    push(github.repos["bots/shop"], "fix")
    assert (await opened(shop, fork)).draft is False
    assert len(github.refused) == 2
    github.refused.clear()


async def test_title_and_body_are_cut_to_fit_and_keep_the_credits(github, shop):
    push(github.repo, "fix")
    pull = await opened(shop, title="A\ntitle " * 99, body="é" * 70_000 + "Asked by Alice")
    assert (len(pull.title), pull.title[:9], len(pull.body)) == (256, "A title A", 65_536)
    assert pull.body.endswith("Asked by Alice")


async def test_a_refusal_comes_in_githubs_words(github, shop):
    github.repo.git("branch", "fix", "main")
    with pytest.raises(Invalid, match="No commits between main and fix"):
        await opened(shop)
    with pytest.raises(Invalid, match="`base` is invalid"):
        await opened(shop, base="gone")
    github.refused.clear()


async def test_a_renamed_repository_is_followed_and_remembered(github, connect, shop, number):
    github.rename("acme/shop", "emca/store")
    assert (await shop.update_pull(number, title="New")).url.endswith("/emca/store/pull/1")
    github.requests.clear()
    await shop.pull(number)
    assert github.requests == [("GET", "/repos/emca/store/pulls/1", 200)]
    unaware = connect().repository(shop.url)
    assert (await opened(unaware)).title == "New"
