"""What is too much is refused quickly, and what must wait sees its place."""

import asyncio

import pytest

from tests.scenarios.team import SHOP_TABLE, one_platform
from tests.standins.model import Say


@one_platform
async def test_runs_wait_in_fair_order_and_long_prompts_and_queues_are_refused(team):
    chat, model, rest = team.chat, team.model, asyncio.Event()
    limits = "runs_at_once = 1\nwaiting_messages = 2\nprompt_kb = 1"
    await team.start(repos=f"{SHOP_TABLE}[limits]\n{limits}\n")
    model.script(Say("Busy ", rest))
    first = await team.ask("alice one")
    await team.post(first, "Busy")
    second, given_up = await team.ask("alice two"), await team.ask("alice three")
    bobs = await team.ask("bob one", user=chat.bob)
    await team.post(bobs, "number 1 in line")
    await team.post(second, "number 2 in line")
    await team.reply(given_up, "!stop")
    assert "holding 1 message" in (await team.post(given_up, "Stopped by")).text

    for text in ("!queue a", "!queue b", "!queue c", "x" * 2000):
        await team.reply(first, text)
    await team.ephemeral_reply(chat.alice, "2 messages are waiting here")
    await team.ephemeral_reply(chat.alice, "a prompt may have 1")
    rest.set()
    await team.answer(first, 3)
    order = [request.prompts[-1].rpartition("\n")[2] for request in model.requests]
    assert order == ["alice one", "bob one", "alice two", "a", "b"]


@one_platform
@pytest.mark.slow
async def test_idle_sandboxes_past_the_limit_stop_and_old_messages_are_not_fetched(team):
    limits = "idle_sandboxes = 0\nidle_workspace_hours = 0.0003\nbackfill_hours = 0.0002"
    await team.start(repos=f"{SHOP_TABLE}[limits]\n{limits}\n")
    thread = await team.answered("hello")
    await team.until(lambda: not team.bot.clones() and not team.bot.strays())
    await team.bot.shut_down()
    await team.reply(thread, "too long ago")
    await asyncio.sleep(1)
    await team.resume()
    await team.until(lambda: "Caught up" in team.bot.log)
    assert "are not fetched" in team.bot.log and "too long ago" not in team.bot.stored()
