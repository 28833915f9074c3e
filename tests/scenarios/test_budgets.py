"""Caps on a run and on a day. Here each reply costs one dollar."""

import pytest

from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Say

PRICES = '[models."test/test-model"]\ninput_price = 0\noutput_price = 50000\n'


def capped(limits):
    return f"{SHOP_TABLE}{PRICES}[limits]\n{limits}\n"


@one_platform
async def test_a_run_stops_at_ten_dollars_or_its_turns_and_continue_acts_once(within_one_day, team):
    chat, model = team.chat, team.model
    await team.start(repos=SHOP_TABLE + PRICES)
    model.respond = lambda request: bash("true")
    thread = await team.ask("loop")
    first = await team.post_with_button(thread, "Continue")
    assert "limit of $10.00" in first.text and len(model.requests) == 10

    model.script(Say("Done."))
    await chat.click(chat.bob, first, "Continue")
    await chat.click(chat.alice, first, "Continue")
    assert "Continue" not in (await team.answer(thread, 2)).buttons
    await team.ephemeral_reply(chat.alice, "already gone on")
    assert len(model.requests) == 11

    await team.bot.shut_down()
    await team.start(repos=capped("run_turns = 2"))
    await team.reply(thread, "loop again")
    assert "limit of 2 turns" in (await team.post_with_button(thread, "Continue", first)).text
    assert "today: $12.00 of $50.00" in (await team.result(thread, "!status")).text
    assert model.refused == []


@one_platform
@pytest.mark.slow
async def test_races_summaries_and_titles_count_towards_the_day_across_restarts(
    within_one_day, team
):
    chat, model = team.chat, team.model
    await team.start(repos=capped("person_daily_dollars = 5\ndaily_dollars = 7"))
    thread = await team.answered("a prompt that is far too long to be a title " * 3)
    await team.until(lambda: model.title_requests)
    await team.reply(thread, "!race test/test-model test/test-model -- go")
    await team.until(
        lambda: any("Adopt 2" in p.buttons and "Stop" not in p.buttons for p in chat.posts(thread))
    )
    await team.reply(thread, "!compact")
    await team.post(thread, "summarised: from")
    await team.bot.shut_down()
    (team.bot.data / "index.db").unlink()
    await team.resume()

    for text in ("more", "!queue more", "!fork more", "!compact", "!race a/b a/b -- go"):
        await team.reply(thread, text.replace("a/b", "test/test-model"))
    await chat.slash(chat.alice, "more")
    await team.until(lambda: len(team.ephemeral_replies(chat.alice)) == 6)
    assert all("your budget of $5.00" in text for text in team.ephemeral_replies(chat.alice))
    assert len(model.requests) == 4

    model.respond = lambda request: bash("true")
    await team.reply(thread, "loop", user=chat.bob, mention=True)
    ended = await team.answer(thread, 2)
    assert "team has used its budget of $7.00" in ended.text and "Continue" not in ended.buttons
    assert len(model.requests) == 6
