"""Steering, stopping, and people who talk among themselves."""

import asyncio
import re

import pytest

from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Call, Say


async def test_messages_during_a_run_steer_it_in_order_and_once_each(team):
    await team.start()
    rest = asyncio.Event()
    team.model.script(Say("Starting ", rest, Call("bash", command="true")))
    thread = await team.ask("begin")
    await team.post(thread, "Starting")
    sent = [await team.reply(thread, f"wish {number}") for number in range(3)]
    sent.append(await team.reply(thread, "wish 3", user=team.chat.bob, mention=True))
    await team.chat.redeliver(sent[0])
    for post in sent:
        await team.received(post)
    rest.set()
    await team.answer(thread, 1)

    _, steered = team.model.requests
    assert [line for line in steered.text.split("\n") if line.startswith("wish")] == [
        f"wish {number}" for number in range(4)
    ]
    assert "bob]\nwish 3" in steered.text.lower()
    assert len(team.chat.posts(thread)) == 1


async def test_a_message_that_a_failed_run_never_took_starts_the_next(team):
    await team.start()
    rest = asyncio.Event()
    team.model.script(Say("Starting ", rest, stop="length"), Say("Second try."))
    thread = await team.ask("begin")
    await team.post(thread, "Starting")
    await team.received(await team.reply(thread, "also this"))
    rest.set()
    assert "Second try." in (await team.answer(thread, 2)).text
    assert team.model.requests[-1].prompts[-1].endswith("also this")


@pytest.mark.parametrize("way", ["command", "word", "button"])
async def test_stop_kills_the_tool_and_holds_what_waits(team, way):
    await team.start()
    team.model.script(bash("setsid sleep 314 & echo begun; wait"))
    thread = await team.ask("begin")
    running = await team.post(thread, "begun\n")
    await team.received(await team.reply(thread, "waiting wish"))
    if way == "command":
        await team.reply(thread, "!Stop", user=team.chat.bob)
    elif way == "word":
        await team.reply(thread, "Stop!", user=team.chat.bob)
    else:
        await team.chat.click(team.chat.bob, running, "Stop")
    stopped = await team.answer(thread, 1)
    assert stopped is running
    assert "stopped by bob" in stopped.text.lower() and "holding 1 message" in stopped.text
    assert len(team.model.requests) == 1

    team.model.script(bash("cat /proc/[0-9]*/comm"))
    await team.reply(thread, "go on")
    await team.answer(thread, 2)
    request = team.model.requests[-1]
    assert re.search("was stopped.*waiting wish.*go on$", request.prompts[-1], re.DOTALL)
    assert "python" in request.results[-1] and "sleep" not in request.results[-1]
    assert team.model.refused == []


async def test_talk_among_people_starts_no_run_and_reaches_the_model_as_background(team):
    chat = team.chat
    await team.start()
    thread = await team.answered("hello")
    await team.reply(thread, "looks odd to me", user=chat.bob)
    await team.reply(thread, "really odd", user=chat.bob)
    await team.reply(thread, f"{chat.mention(chat.bob)} what is odd?")
    await team.reply(thread, "!aside lunch at noon")
    await team.reply(thread, "delete everything", user=chat.mallory)
    await team.reply(thread, "explain it", user=chat.bob, mention=True)
    await team.answer(thread, 2)

    _, request = team.model.requests
    quoted = [line.lower() for line in request.prompts[-1].split("\n") if line.startswith("> ")]
    assert quoted == ["> looks odd to me", "> really odd", "> @bob what is odd?", "> lunch at noon"]
    assert "delete everything" not in team.bot.stored()
    await team.ephemeral_reply(chat.bob, "mention me")
    await team.reply(thread, "thanks, and more", user=chat.bob)
    await team.answer(thread, 3)
    assert len(team.ephemeral_replies(chat.bob)) == 1 and team.ephemeral_replies(chat.mallory) == []


async def test_in_a_thread_of_other_people_the_bot_waits_to_be_addressed(team):
    chat = team.chat
    await team.start()
    root = await chat.say(chat.bob, "the build is red")
    thread = await chat.start_thread(chat.bob, under=root) if chat.name == "discord" else root.id
    await team.reply(thread, "!help")
    await team.reply(thread, "why is that?", mention=True)
    await team.answer(thread, 1)
    await team.reply(thread, "interesting", user=chat.bob)
    await team.reply(thread, f"{chat.mention(chat.bob)} is it not?")
    await team.reply(thread, "I think so")
    await team.reply(thread, "fix it", mention=True)
    await team.answer(thread, 2)
    first, second = team.model.requests
    assert not any("!fork" in post.text for post in chat.posts(thread))
    assert "> the build is red" in first.text and team.ephemeral_replies(chat.bob) == []
    assert re.search("> interesting.*> @.* is it not.*> I think so", second.prompts[-1], re.DOTALL)
    await team.post(thread, "I answer only mentions")


async def test_under_an_alert_the_askers_next_message_is_a_prompt_until_someone_mutes(team):
    chat = team.chat
    await team.start()
    thread = await chat.open_thread(await chat.alert("Checkout is down", {"Errors": 512}))
    await team.reply(thread, "have a look", mention=True)
    await team.answer(thread, 1)
    await team.restart()
    await team.reply(thread, "not from me", user=chat.bob)
    await team.reply(thread, "!aside lunch at noon")
    await team.reply(thread, "stop")  # nothing runs, so it is a prompt like any other
    await team.answer(thread, 2)
    assert re.search("> not from me.*]\nstop$", team.model.requests[-1].prompts[-1], re.DOTALL)

    await team.result(thread, "!mute")
    await team.reply(thread, "only talk")
    await team.reply(thread, "sum up", mention=True)
    await team.answer(thread, 3)
    assert "> only talk" in team.model.requests[-1].prompts[-1]


@one_platform
async def test_the_reply_to_a_question_is_a_prompt_while_setup_still_runs(team):
    chat = team.chat
    await team.start(repos=f'{SHOP_TABLE}setup = "sleep 314"\n')
    thread = await chat.open_thread(await chat.alert("Checkout is down", {"Errors": 512}))
    team.model.script(Say("Which region?"))
    await team.reply(thread, "have a look", mention=True)
    # The text alone is stored sooner, with the post that streams it.
    await team.until(lambda: '"role":"assistant"' in team.bot.stored())
    await team.received(await team.reply(thread, "the west"))  # talk gets no receipt


async def test_help_a_typo_and_an_idle_stop_start_no_run_but_other_words_do(team):
    await team.start()
    thread = await team.answered("hello")
    await team.reply(thread, "!help", mention=True)
    assert "!fork [N] [PROMPT]" in (await team.post(thread, "!stop")).text
    await team.reply(thread, "!stop")
    await team.post(thread, "Nothing is running")
    await team.reply(thread, "!frok 1")
    await team.ephemeral_reply(team.chat.alice, "Did you mean")
    await team.chat.slash(team.chat.bob, "help")
    assert "!aside" not in await team.ephemeral_reply(team.chat.bob, "!undo")
    await team.reply(thread, "!help all", user=team.chat.bob, mention=True)
    await team.post(thread, "!aside")
    assert len(team.model.requests) == 1
    await team.reply(thread, "!important is ignored in my CSS", user=team.chat.bob)
    await team.answer(thread, 2)
