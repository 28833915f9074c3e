"""A call outside a server's `allow` list needs a maintainer, and is then made exactly once."""

import asyncio
from copy import copy
from urllib.parse import urlsplit

from mcp.server.mcpserver import Image

from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.scenarios.test_mcp import call
from tests.standins.mcp import Tracker, command_table
from tests.standins.model import Say

RESOLVE = call("tracker", "resolve_error", error_id="E1")


async def asked(team, tracker, command=RESOLVE, **how):
    """Return a thread whose first answer has asked about a call, and the post with the buttons."""
    await team.start(repos=SHOP_TABLE + tracker.settings(), **tracker.env, **how)
    team.model.script(bash(command), Say("Asked."))
    thread = await team.answered("resolve it")
    return thread, await team.post_with_button(thread, "Run once")


def add_slow_tool(tracker):
    """Add a tool that never ends, and return the list of its calls."""
    calls = []

    async def deploy() -> str:
        calls.append("deploy")
        await asyncio.Event().wait()

    tracker.server.add_tool(deploy)
    return calls


async def test_an_approval_covers_one_call(team, tracker):
    chat = team.chat
    thread, question = await asked(team, tracker, f"{RESOLVE}; {RESOLVE}")
    assert team.model.requests[-1].results[0].count("pending") == 2
    await team.post(thread, '"error_id": "E1"')
    assert tracker.resolved == [] and len(team.bot.recorded("mcp_question")) == 1

    await team.restart()
    stale = copy(question)
    team.model.script(bash(RESOLVE), Say("Again?"))
    await chat.click(chat.bob, question, "Run once")
    await team.answer(thread, 2)
    await team.post(thread, "was made.")
    assert "> Resolved E1." in team.model.requests[-1].prompts[-1]
    assert "approved one call" in question.text and question.buttons == []
    await team.post(thread, "The very same call has already been made")

    await chat.click(chat.alice, stale, "Run once")
    await team.ephemeral_reply(chat.alice, "already been decided")
    await team.restart()
    await team.jobs_done()
    assert tracker.resolved == ["E1"]


@one_platform
async def test_a_denied_or_undone_call_is_never_made(team, tracker):
    chat = team.chat
    thread, question = await asked(team, tracker)
    await chat.click(chat.alice, question, "Deny call")
    await team.post(thread, "denied one call")
    await team.look(thread, 2, RESOLVE)
    assert "I denied the call of `resolve_error`" in team.model.requests[-1].prompts[-1]
    again = await team.post_with_button(thread, "Run once")
    await team.result(thread, "!undo")
    await chat.click(chat.alice, again, "Run once")
    await team.ephemeral_reply(chat.alice, "has been undone")
    assert tracker.resolved == []


@one_platform
async def test_a_fork_must_ask_for_itself_and_a_racer_cannot_ask(team, tracker):
    thread, question = await asked(team, tracker)
    await team.chat.click(team.chat.alice, question, "Run once")
    await team.answer(thread, 2)
    await team.reply(thread, "!fork")
    fork, _ = await team.fork_thread(thread)
    assert "pending" in await team.look(fork, 3, RESOLVE)
    await team.post(fork, "The very same call has already been made")

    read = call("tracker", "get_error", error_id="E1")
    await team.reply(thread, f"!race fake/offline fake/offline -- $ {RESOLVE}; {read}")
    await team.post_with_button(thread, "Open 1")
    await team.jobs_done()
    assert team.bot.stored().count("nobody can be asked here") >= 2
    assert "KeyError in cart.py" in team.bot.stored()
    assert tracker.resolved == ["E1"] and len(team.bot.recorded("mcp_question")) == 2


@one_platform
async def test_a_call_that_a_crash_cut_off_is_not_repeated(team, tracker):
    calls = add_slow_tool(tracker)
    thread, question = await asked(team, tracker, call("tracker", "deploy"))
    await team.chat.click(team.chat.alice, question, "Run once")
    await team.until(lambda: calls)
    await team.crash()
    await team.resume()
    await team.answer(thread, 2)
    await team.post(thread, "may have been made, and is not repeated")
    assert "may have been made" in team.model.requests[-1].prompts[-1]
    assert calls == ["deploy"]


@one_platform
async def test_a_stop_ends_the_wait_for_a_call_and_starts_no_run(team, tracker):
    calls = add_slow_tool(tracker)
    thread, question = await asked(team, tracker, call("tracker", "deploy"))
    await team.chat.click(team.chat.alice, question, "Run once")
    await team.until(lambda: calls)
    await team.reply(thread, "!stop")
    await team.post(thread, "may have been made, and is not repeated. Stopped by")
    await team.jobs_done()
    assert len(team.model.requests) == 2


@one_platform
async def test_a_call_to_a_server_that_is_down_is_reported_as_not_made(team):
    async with Tracker({}).running() as tracker:
        thread, question = await asked(team, tracker)
    await team.chat.click(team.chat.alice, question, "Run once")
    await team.post(thread, "was not made. The MCP server cannot be reached")
    await team.answer(thread, 2)
    async with Tracker({}).running(urlsplit(tracker.url).port):
        await team.look(thread, 3, RESOLVE)
        assert "already been made" not in (await team.post_with_button(thread, "Run once")).text


@one_platform
async def test_the_images_and_the_long_text_of_an_approved_call_reach_the_sandbox(team, tracker):
    picture = Image(data=b"pixels", format="svg")
    tracker.server.add_tool(lambda: ["y" * 50_000, picture], name="report")
    thread, question = await asked(team, tracker, call("tracker", "report"))
    team.model.script(bash("wc -c ~/attachments/*/*"))
    await team.chat.click(team.chat.alice, question, "Run once")
    await team.answer(thread, 2)
    request = team.model.requests[-1]
    assert len(request.prompts[-1]) < 25_000 and "result.txt, 50,000 bytes" in request.prompts[-1]
    assert "50006 total" in request.results[-1]


async def test_the_arguments_are_shown_as_text_with_nothing_hidden(team, tracker):
    text = f"Grüße\u202e\u200b ``` @everyone <!here> {team.chat.mention(team.chat.bob)}"
    thread, _ = await asked(team, tracker, call("tracker", "resolve_error", error_id=text))
    shown = await team.post(thread, "error_id")
    assert r"Grüße\u202e\u200b" in shown.text and shown.text.count("```") == 2
    assert team.chat.bob not in team.chat.pings and team.chat.alice in team.chat.pings


@one_platform
async def test_what_an_approved_call_writes_in_the_workspace_is_part_of_the_next_answer(team):
    await team.start(repos=SHOP_TABLE + command_table("odd"))
    team.model.script(bash(call("odd", "write", text="hello")), Say("Asked."))
    thread = await team.answered("write it")
    question = await team.post_with_button(thread, "Run once")
    await team.restart()
    await team.chat.click(team.chat.alice, question, "Run once")
    assert "1 file" in (await team.answer(thread, 2)).text
    await team.reply(thread, "!fork")
    fork, _ = await team.fork_thread(thread)
    assert await team.look(fork, 3, "cat written") == "hello"
