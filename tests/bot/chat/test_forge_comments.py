import time
from unittest.mock import Mock

import pytest

from bot.chat import forge_comments
from bot.forge.errors import ForgeRateLimited, TransientError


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
