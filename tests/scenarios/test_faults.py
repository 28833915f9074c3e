"""Bad input and failing services: one clear message, and the bot keeps serving."""

import asyncio
import shutil

import pytest

from tests.scenarios.team import one_platform
from tests.standins.model import Cut, Fail, Say
from tests.standins.slack import methods, rules


async def the_one_error(team, thread):
    error = await team.post(thread, "⚠️")
    await team.until(lambda: team.chat.posts(thread) == [error])
    assert team.chat.pings[-1] == team.chat.alice
    return error.text


async def test_a_wrong_chat_token_is_named_and_not_repeated(team):
    name, token = next(iter(team.chat.env.items()))
    toml = f'[repos.shop]\nurl = "shop"\n{team.chat.settings()}'
    team.bot.configure(toml, **team.chat.env | {name: f"{token}x"})
    result = await team.bot.run("serve")
    assert result.status == 1
    assert result.err.count(name) == 1 and token not in result.err


async def test_a_wrong_model_key_is_named_in_the_thread(team):
    await team.start(TEST_MODEL_KEY="sk-wrong-0123456789")
    error = await the_one_error(team, await team.ask("hello"))
    assert "TEST_MODEL_KEY" in error and "sk-wrong" not in error + team.bot.log


async def test_an_unknown_model_keeps_the_prompt_for_a_known_one(team):
    await team.start()
    for name in ("gpt", "test/missing"):
        thread = await team.ask(f"model:{name} fix the typo")
        error = await the_one_error(team, thread)
        assert name.split("/")[-1] in error and "model:" in error
        team.model.script(Say("Fixed."))
        await team.reply(thread, "model:test/test-model")
        await team.post(thread, "Fixed.")
        assert team.model.requests[-1].text.count("fix the typo") == 1


async def test_an_unreachable_repository_keeps_the_prompt_until_it_is_back(team):
    away = team.repo.rename(team.repo.with_name("away"))
    await team.start()
    thread = await team.ask("fix the typo")
    assert "shop" in await the_one_error(team, thread)
    assert team.model.requests == []
    away.rename(team.repo)
    await team.reply(thread, "try again")
    await team.answer(thread, 1)
    assert "fix the typo" in team.model.requests[0].text


async def test_an_empty_prompt_gets_an_example(team):
    await team.start()
    thread = await team.ask("")
    await team.post(thread, "fix the failing test")
    await team.chat.slash(team.chat.alice, " ")
    await team.ephemeral_reply(team.chat.alice, "/forkbot fix the failing test")
    assert team.model.requests == []
    await team.reply(thread, "then do that")
    await team.answer(thread, 1)


async def test_in_a_channel_where_the_bot_cannot_post_the_asker_learns_the_remedy(team):
    closed = team.chat.add_channel(bot_can_post=False)
    await team.start()
    await team.chat.slash(team.chat.alice, "hello", channel=closed)
    await team.ephemeral_reply(
        team.chat.alice, {"slack": "invite", "discord": "Send"}[team.chat.name]
    )
    assert team.model.requests == []
    await team.answered("hello")
    assert len(team.ephemeral_replies(team.chat.alice)) == 1


async def test_a_sandbox_that_cannot_start_runs_nothing_until_the_host_is_mended(team):
    programs = team.bot.folder / "bin"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    team.bot.env["PATH"] = str(programs)
    await team.start()
    thread = await team.ask("hello")
    assert "bubblewrap" in await the_one_error(team, thread)
    assert "bubblewrap" in team.bot.log and team.model.requests == []
    (programs / "bwrap").symlink_to(shutil.which("bwrap"))
    await team.reply(thread, "and now?")
    await team.answer(thread, 1)


async def test_a_retry_shows_in_the_post_and_doubles_no_text(team):
    await team.start()
    rest = asyncio.Event()  # the retry shows until the next try's first word
    team.model.script(Say("Half an ans", Cut()), Fail(429, retry_after=4))
    team.model.script(Say(rest, "A whole answer."))
    thread = await team.ask("hello")
    await team.post(thread, "Trying again in 4 s")
    rest.set()
    answer = await team.answer(thread, 1)
    assert answer.text.startswith("A whole answer.") and "Half" not in answer.text


async def test_the_answer_lands_once_through_429s_and_server_errors(team):
    await team.start()
    team.chat.fail_next("post", 503)
    team.chat.fail_next("post", 429)
    rest = asyncio.Event()
    team.model.script(Say("Almost ", rest, "there."))
    thread = await team.ask("hello")
    await team.post(thread, "Almost")
    team.chat.fail_next("edit", 429)
    team.chat.fail_next("edit", 503)
    rest.set()
    assert team.chat.posts(thread) == [await team.answer(thread, 1)]


async def test_with_no_edits_left_or_its_post_deleted_the_answer_comes_as_a_new_post(team):
    await team.start()
    for fault in ("deleted", "limited"):
        rest = asyncio.Event()
        team.model.script(Say("Almost ", rest, "there."))
        thread = await team.ask("hello")
        running = await team.post(thread, "Almost")
        if fault == "deleted":
            await team.chat.delete(running)
        else:
            team.chat.fail_next("edit", 429, retry_after=300)
        rest.set()
        answer = await team.answer(thread, 1)
        assert "Almost there." in answer.text
        await team.until(lambda t=thread, a=answer: team.chat.posts(t) == [a])


@one_platform
@pytest.mark.slow
async def test_only_one_server_owns_a_data_folder_but_other_commands_work_beside_it(team):
    await team.start()
    await team.answered("count the teapots")
    second = await team.bot.run("serve")
    assert second.status == 1 and "Another `forkbot serve`" in second.err
    assert "count the teapots" in (await team.bot.run("sessions")).out
    assert (await team.bot.run("reindex")).out == "Indexed 1 session.\n"
    await team.answered("still there?")


@one_platform
async def test_a_mistyped_repository_is_never_replaced_by_the_default(team):
    await team.start()
    thread = await team.ask("repo:shpo")
    await team.post(thread, "no repository `shpo`")
    await team.reply(thread, "fix it")
    await team.post(thread, "Which repository?")
    assert team.model.requests == []


@one_platform
@pytest.mark.slow
async def test_a_mistyped_model_sticks_neither_to_a_session_nor_to_a_fork_of_its_start(team):
    await team.start()
    thread = await team.ask("model:test/missing hello")
    await team.answer(thread, 1)
    await team.reply(thread, "model:test/test-model")
    await team.answer(thread, 2)
    await team.reply(thread, "!fork 0 afresh")
    child, _ = await team.fork_thread(thread)
    assert (await team.answer(child, 1)).text.startswith("OK.")

    await team.bot.shut_down()
    [log] = team.bot.data.glob("sessions/*")
    typo = await team.bot.run("ask", "--session", log.stem, "--model", "test/typo", "hi")
    assert typo.status == 1
    assert (await team.bot.run("ask", "--session", log.stem, "hi")).status == 0


async def test_an_error_that_cannot_be_posted_takes_the_place_of_the_running_post(team):
    await team.start()
    rest = asyncio.Event()
    team.model.script(Say(rest, stop="refusal"))
    thread = await team.ask("hello")
    [running] = team.chat.posts(thread)
    team.chat.fail_next("post", 403)
    rest.set()
    assert await team.post(thread, "refused this") is running


@one_platform
async def test_a_final_edit_that_fails_inside_a_200_is_made_again(team, monkeypatch):
    update, errors = methods.METHODS["chat.update"], ["internal_error"] * 2

    def fails_at_first(slack, args):
        if "answer 1" in str(args) and errors:
            raise rules.Refusal(errors.pop())
        return update(slack, args)

    monkeypatch.setitem(methods.METHODS, "chat.update", fails_at_first)
    await team.start()
    rest = asyncio.Event()
    team.model.script(Say("Almost ", rest, "there."))
    thread = await team.ask("hello")
    await team.post(thread, "Almost")
    rest.set()
    answer = await team.answer(thread, 1)
    assert "Almost there." in answer.text and errors == []
    await team.until(lambda: team.chat.posts(thread) == [answer])
