"""Switching models, compaction and the status, as people see them."""

import asyncio

import pytest

from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Fail, Say

PRICED = '[models."test/test-model"]\nwindow = 50000\ninput_price = 1000\noutput_price = 5000\n'
HALF_PRICED = '[models."other/test-model"]\ninput_price = 1000\n'


@one_platform
@pytest.mark.slow
async def test_a_thread_changes_vendor_and_the_status_adds_up(within_one_day, team):
    await team.start(
        repos=SHOP_TABLE + PRICED + team.model.settings("google", "other") + HALF_PRICED
    )
    rest = asyncio.Event()
    team.model.script(bash("echo one"), Say("Nearly there", rest))
    thread = await team.ask("hello")
    await team.post(thread, "Nearly there")
    await team.reply(thread, "!status")
    assert "20 out · $0.20" in (await team.post(thread, "running")).text
    await team.reply(thread, "!model other/test-model")
    await team.reply(thread, "!THINKING High")
    await team.post(thread, "to `high`, from the next run on")
    rest.set()
    assert "$0.40" in (await team.answer(thread, 1)).text

    await team.reply(thread, "!status")
    assert "window is unknown" in (await team.post(thread, "thinking high")).text
    await team.reply(thread, "go on")
    assert "$0.10 (estimate)" in (await team.answer(thread, 2)).text
    request = team.model.requests[-1]
    assert (request.api, request.results) == ("google", ["one\n"])
    assert "thinkingConfig" in request.body["generationConfig"]

    await team.reply(thread, "!model test/test-model")
    await team.reply(thread, "!undo")
    await team.reply(thread, "!fork 1 model:test/test-model another way")
    child, _ = await team.fork_thread(thread)
    await team.answer(child, 2)
    await team.restart()
    await team.reply(thread, "!status")
    status = (await team.post(thread, "with 1 fork")).text
    for words in (
        "`shop`, from `main`",
        "of 50k tokens",
        "`test/test-model` · thinking high",
        "This thread: 300 tokens in, 40% from the cache · 60 out · $0.50 (estimate)",
        "with 1 fork: 400 tokens in, 40% from the cache · 80 out · $0.70 (estimate)",
        "today: $0.70 (estimate) of $50.00",
    ):
        assert words in status
    [log] = team.bot.data.glob("sessions/*")
    assert "$0.70 (estimate)" in (await team.bot.run("export", log.stem)).out
    await team.reply(thread, "!tree")
    assert "$0.50 (estimate)" in (await team.post(thread, "← here")).text
    assert team.model.refused == []


@one_platform
@pytest.mark.slow
async def test_a_bad_choice_is_explained_and_the_thread_stays_usable(team):
    await team.start()
    alice, thread = team.chat.alice, await team.answered("hello")
    await team.reply(thread, "!model test/typo")
    await team.reply(thread, "go on")
    await team.post(thread, "typo does not exist")

    settings = team.bot.folder / "forkbot.toml"
    settings.write_text(f'allow_models = ["fake/*"]\n{settings.read_text()}')
    await team.restart()
    await team.reply(thread, "again")
    await team.post(thread, "does not allow `test/typo`")
    for command, words in [
        (
            "!model test/costly",
            "allow `test/costly`. Pick one of these: `test/test-model`, `fake/*`",
        ),
        ("!race fake/a test/dear -- go", "does not allow `test/dear`"),
        ("!model fake/a fix it", "your prompt in the next message"),
        (f"!model test/{team.model.env['TEST_MODEL_KEY']}", "Write it as `!model"),
        ("!thinking hard", "one of `default`, `off`"),
    ]:
        await team.reply(thread, command)
        await team.ephemeral_reply(alice, words)
    await team.reply(thread, "!model test/test-model")
    await team.reply(thread, "at last")
    await team.answer(thread, 3)
    assert "again" in team.model.requests[-1].prompts[-1]


@pytest.mark.slow
async def test_compaction_by_command_and_after_an_overflow(team):
    await team.start()
    team.model.script(Say("A first answer. " * 100), Say("A second answer."))
    thread = await team.answered("wish one", "wish two")
    team.model.script(Say("Never", asyncio.Event()))
    await team.reply(thread, "!compact")
    await team.until(lambda: len(team.model.requests) == 3)
    await team.received(await team.reply(thread, "a held wish"))
    await team.reply(thread, "!stop")
    await team.post(thread, "holding 1 message")
    await team.post(thread, "nothing was lost")

    team.model.script(Say("Two wishes were granted."))
    await team.reply(thread, "!compact")
    await team.reply(thread, "wish three")
    await team.post(thread, "had the older turns summarised")
    await team.answer(thread, 3)
    assert "Two wishes were granted." in team.model.requests[-1].prompts[0]
    assert team.model.requests[-1].answers == ["A second answer."]

    rest = asyncio.Event()
    team.model.script(Fail(400, "prompt is too long"), Say("Shorter.", rest), Say("It fits."))
    await team.reply(thread, "wish four")
    post = await team.post(thread, "Summarising the conversation")
    rest.set()
    assert await team.answer(thread, 4) is post
    assert "It fits." in post.text and "were summarised" in post.text
    assert "Shorter." not in post.text and team.model.refused == []
