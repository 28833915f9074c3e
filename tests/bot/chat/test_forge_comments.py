import time
import tomllib
from unittest.mock import Mock

import httpx
import pytest

from bot.chat import forge_comments
from bot.chat.records import NewComment
from bot.forge.errors import ForgeRateLimited, TransientError
from bot.forge.forges import Forges
from bot.forge.github.settings import GitHubSettings
from tests.scenarios.installed import make_repo
from tests.standins.forges import FORGES


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait, none of which takes any time."""
    seconds = []

    async def sleep(wait):
        seconds.append(wait)

    monkeypatch.setattr(forge_comments, "anyio", Mock(sleep=sleep))
    return seconds


async def test_an_outage_is_told_once_and_given_up_after_about_an_hour(waits):
    async def attempt():
        raise TransientError("The forge is down.")

    thread = Mock()
    with pytest.raises(TransientError, match="is down"):
        await forge_comments.patiently(thread, Mock(), attempt)
    assert 55 < sum(waits) / 60 < 70
    [told] = thread.jobs.post_message.call_args_list
    assert told.args[-1].startswith("The forge is down.")


async def test_a_rate_limit_is_waited_out_however_long_it_is(waits):
    async def attempt():
        if not waits:
            raise ForgeRateLimited("GitHub", time.time() + 86_400)
        return "posted"

    assert await forge_comments.patiently(Mock(), Mock(), attempt) == "posted"
    assert waits[0] > 80_000


async def test_a_reply_is_not_repeated_if_its_comment_is_deleted_between_two_tries(tmp_path):
    async with (
        FORGES["github"](tmp_path / "forge") as world,
        httpx.AsyncClient(trust_env=False, verify=False) as client,
    ):
        url = world.host("acme/shop", make_repo(tmp_path / "shop"))
        world.commit("feature", {"one": "1\n"})
        number = world.add_pull("feature")
        world.review(number, "carol", "Make it 2", path="one", line=1)
        table = GitHubSettings(**tomllib.loads(world.settings())["github"])
        forge = Forges([table], world.env, client).repository(url).forge
        pull, [review] = await forge.pull(number), await forge.reviews(number)
        reply = NewComment(body="It is 2.", reply_to=review.lines[0].id)

        await forge_comments._post(forge, pull, reply, "key")
        world.delete_comments(number, "carol")
        await forge_comments._post(forge, pull, reply, "key")
        assert sum("It is 2." in each.text for each in world.said(number)) == 1
