"""Every way to fork gives the conversation and the files as they were."""

import asyncio

import pytest

from tests.scenarios.team import bash, one_platform
from tests.standins.model import Say


async def two_answers(team):
    await team.start()
    team.model.script(
        bash("echo one > prices.py; echo ignored > ~/cache"),
        Say("Wrote one."),
        bash("echo two > prices.py; echo late > extra; rm ~/cache"),
        Say("Wrote two."),
    )
    return await team.answered("first wish", "second wish")


@pytest.mark.parametrize("way", ["command", "reply", "button", "menu"])
async def test_a_fork_of_answer_1_lacks_what_came_later_and_spares_the_parent(team, way):
    chat, parent = team.chat, await two_answers(team)
    first, before = await team.answer(parent, 1), team.model.requests[1]
    team.model.script(bash("cat prices.py ~/cache; ls; echo three > /workspace/prices.py"))
    match way:
        case "command":
            await team.reply(parent, "!FORK 1 third wish")
        case "reply":
            await team.reply(parent, "third wish", reply_to=first)
        case "button":
            await chat.click(chat.alice, first, "Fork")
        case "menu":
            await chat.menu(chat.alice, first)
    child, root = await team.fork_thread(parent)
    link = await team.post(parent, "forked answer 1")
    if way in ("button", "menu"):
        assert len(team.model.requests) == 4
        await team.reply(child, "third wish")
    await team.answer(child, 2)

    request = team.model.requests[-1]
    assert [prompt.split("\n")[-1] for prompt in request.prompts] == ["first wish", "third wish"]
    assert "Wrote one." in request.text and "Wrote two." not in request.text
    assert (request.system, request.body["tools"]) == (before.system, before.body["tools"])
    assert request.results[-1].startswith("one\nignored\n") and "extra" not in request.results[-1]
    assert child.replace(".", "") in link.text.replace(".", "")
    assert first.id.replace(".", "") in root.text.replace(".", "")
    assert link.buttons == (["Continue here instead"] if way == "reply" else [])

    assert await team.look(parent, 3, "cat prices.py") == "two\n"
    assert "Wrote two." in team.model.requests[-1].text
    assert "third wish" not in team.model.requests[-1].text
    assert chat.refused == team.model.refused == []
    assert chat.pings == ([chat.alice] if chat.name == "slack" else []), "so that she follows it"


async def test_a_reply_to_the_latest_answer_continues(team):
    await team.start()
    thread = await team.answered("hello")
    await team.reply(thread, "more", reply_to=await team.answer(thread, 1), user=team.chat.bob)
    await team.answer(thread, 2)
    assert team.chat.threads() == [thread]


async def test_continue_here_instead_stops_the_fork_and_brings_the_prompt_back(team):
    chat, parent = team.chat, await two_answers(team)
    team.model.script(Say("Forking ", asyncio.Event()), Say("Back here."))
    await team.reply(parent, "third wish", reply_to=await team.answer(parent, 1))
    child, _ = await team.fork_thread(parent)
    await team.post(child, "Forking")
    link = await team.post(parent, "forked answer 1")
    await chat.click(chat.bob, link, "Continue here instead")
    await team.ephemeral_reply(chat.bob, "can bring their prompt back")
    await chat.click(chat.alice, link, "Continue here instead")

    assert "Back here." in (await team.answer(parent, 3)).text
    assert "Wrote two." in team.model.requests[-1].text
    assert team.model.requests[-1].prompts[-1].endswith("third wish")
    assert "went back" in (await team.answer(child, 2)).text
    await team.until(lambda: not link.buttons)


async def test_a_fork_in_mid_run_takes_the_latest_answer_and_the_parent_runs_on(team):
    await team.start()
    rest = asyncio.Event()
    team.model.script(Say("One."), bash("echo busy > note"), Say("Busy ", rest, "and done."))
    parent = await team.answered("first wish")
    await team.reply(parent, "second wish")
    await team.post(parent, "Busy")

    team.model.script(bash("ls"))
    await team.reply(parent, "!fork third wish", user=team.chat.bob)
    child, _ = await team.fork_thread(parent)
    await team.answer(child, 2)
    request = team.model.requests[-1]
    assert "second wish" not in request.text
    assert "prices.py" in request.results[0] and "note" not in request.results[0]
    rest.set()
    assert "and done." in (await team.answer(parent, 2)).text


@one_platform
@pytest.mark.slow
async def test_a_fork_of_a_fork_can_go_back_to_the_start(team):
    parent = await two_answers(team)
    await team.reply(parent, "!fork 2")
    child, _ = await team.fork_thread(parent)
    team.model.script(bash("cat prices.py"))
    await team.reply(child, "!fork 0 afresh")
    grandchild, _ = await team.fork_thread(parent, child)
    await team.answer(grandchild, 1)
    request = team.model.requests[-1]
    assert len(request.prompts) == 1 and "def total" in request.results[0]


async def test_an_answer_that_does_not_exist_is_refused_with_the_range(team):
    await team.start()
    thread = await team.answered("hello")
    mine = await team.reply(thread, "!fork 7 try this")
    assert "0 (the start) to 1" in await team.ephemeral_reply(team.chat.alice, "no answer 7")
    await team.chat.menu(team.chat.bob, mine)
    await team.ephemeral_reply(team.chat.bob, "Only my finished answers")
    assert team.chat.threads() == [thread]
