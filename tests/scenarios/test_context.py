"""Files, discussions, and the commands for a busy thread."""

import asyncio
import re

import pytest

from tests.pictures import opened, screenshot
from tests.scenarios.team import SHOP_TABLE, one_platform
from tests.standins.model import Call, Say

on_discord = pytest.mark.parametrize("team", ["discord"], indirect=True)


async def test_bad_attachments_are_named_and_the_rest_reaches_the_model_and_forks(team):
    chat, model = team.chat, team.model
    await team.start(repos=f"{SHOP_TABLE}[limits]\nattachment_mb = 0.1")
    files = {
        "huge.zip": bytes(200_000),
        "torn.png": screenshot()[:900],
        "../$(my) notes.txt": b"caf\xe9",
        "small.png": screenshot((40, 30)),
    }
    thread = (await chat.say(chat.alice, "see these", mention=True, files=files)).id
    await team.answer(thread, 1)
    note = (await team.post(thread, "huge.zip")).text
    assert "over the limit of 0.1 MB" in note and re.search("torn.png.*damaged", note)
    [request] = model.requests
    assert "see these" in request.prompts[0] and "huge.zip, which could not" in request.prompts[0]
    assert [opened(image).size for image in request.images] == [(40, 30)]
    paths = {path.rpartition("/")[2]: path for path in re.findall("/home/[^,]+", request.text)}

    notes = next(path for name, path in paths.items() if name.endswith("notes.txt"))
    model.script(
        Say(Call("bash", command=f"wc -c < {notes}"), Call("read", path=paths["small.png"]))
    )
    await team.reply(thread, "!fork look")
    child, _ = await team.fork_thread(thread)
    await team.answer(child, 2)
    assert model.requests[-1].results[0] == "4\n" and "40 × 30" in model.requests[-1].results[1]
    assert len(model.requests[-1].images) == 2

    chat.refuse_downloads()
    await team.reply(thread, "", files={"alone.png": screenshot((9, 9))})
    await team.answer(thread, 2)
    cause = {"slack": "files:read", "discord": "403"}[chat.name]
    assert cause in (await team.post(thread, "alone.png")).text
    assert model.refused == []

    await team.bot.shut_down()
    [log] = team.bot.data.glob("sessions/*.jsonl")
    await team.bot.run("delete", log.stem)
    assert list(team.bot.data.glob("attachments/*")) == []


@on_discord
async def test_a_reply_to_an_alert_quotes_it_and_the_thread_gets_a_fitting_name(team):
    chat = team.chat
    await team.start()
    alert = await chat.alert("Disk full", {"Host": "db.example.com"})
    thread = (await chat.say(chat.alice, "why?", mention=True, reply_to=alert)).id
    await team.answer(thread, 1)
    assert team.model.requests[0].prompts[0].count("db.example.com") == 1
    await team.until(lambda: chat.title(thread) == team.model.title)

    await team.result(thread, "!undo")
    await team.reply(thread, "", files={"message.txt": b"a long paste"})
    await team.answer(thread, 2)
    assert team.model.requests[-1].text.count("db.example.com") == 1, "it outlasts an undo"
    assert team.model.requests[-1].prompts[-1].endswith("]\na long paste")
    await team.reply(thread, "!name Disk @everyone")
    await team.until(lambda: chat.title(thread) == "Disk @everyone")
    assert len(team.model.title_requests) == 1


@one_platform
async def test_a_muted_thread_answers_only_mentions_and_keeps_the_rest_as_background(team):
    chat = team.chat
    await team.start()
    thread = await team.answered("hello")
    await team.result(thread, "!mute")
    await team.reply(thread, "between us")
    await team.reply(thread, "indeed", user=chat.bob, files={"a.txt": b"a"})
    await team.until(lambda: "a.txt" in team.bot.stored())
    await team.restart()
    await team.reply(thread, "still between us")
    await team.reply(thread, "now you", mention=True)
    await team.answer(thread, 2)
    prompt = team.model.requests[-1].prompts[-1]
    assert re.search("> between us.*> indeed.*a.txt.*> still between us.*\nnow you$", prompt, re.S)
    await team.result(thread, "!unmute")
    await team.reply(thread, "no mention")
    await team.answer(thread, 3)
    assert len(team.model.requests) == 3 and team.ephemeral_replies(chat.bob) == []


@one_platform
async def test_what_is_queued_gets_runs_of_its_own_in_order_unless_this_one_fails(team):
    model, first, second = team.model, asyncio.Event(), asyncio.Event()
    await team.start()
    model.script(Say("Starting ", first, Call("bash", command="true")))
    thread = await team.ask("begin")
    await team.post(thread, "Starting")
    for text in ("!queue later", "!sh echo “a  b” —x", "steer", "!queue last"):
        await team.received(await team.reply(thread, text))
    first.set()
    await team.answer(thread, 4)
    ends = [request.prompts[-1].rpartition("\n")[2] for request in model.requests]
    assert ends == ["begin", "steer", "later", "last"]
    assert "later" not in "".join(model.requests[1].prompts)
    assert "a  b --x" in (await team.answer(thread, 3)).text
    assert "It ran in your sandbox]\n> a  b --x" in model.requests[-1].text

    model.script(Say("Again ", second, stop="length"))
    await team.reply(thread, "more")
    await team.post(thread, "Again")
    await team.received(await team.reply(thread, "!queue then deploy"))
    second.set()
    assert "holding 1 message" in (await team.answer(thread, 5)).text
    assert len(model.requests) == 5


async def test_sh_starts_a_thread_makes_answers_and_asks_no_model(team):
    await team.start()
    thread = await team.ask("!sh `echo one > file; echo '<@here>'; false`")
    first = await team.post_with_button(thread, "Pull request")
    assert "Exit code 1" in first.text and "1 file +1" in first.text
    await team.reply(thread, "!sh echo two > file; echo begun; sleep 600")
    await team.post(thread, "begun\n")
    await team.received(await team.reply(thread, "!sh echo two again"))
    await team.reply(thread, "!stop")
    assert "I did not run `echo two again`" in (await team.answer(thread, 2)).text
    await team.result(thread, "!undo")
    assert team.model.requests == []
    assert await team.look(thread, 3, "cat file") == "one\n"
    told = "".join(team.model.requests[0].prompts)
    assert "echo one" in told and "echo two" not in told


async def test_search_stays_in_its_channel_and_out_of_private_threads(team):
    chat, elsewhere = team.chat, team.chat.add_channel()
    await team.start()
    team.model.when("coupons", Say("Rounding errors cause it."))
    here = await team.answered("coupons are off")
    team.model.respond = lambda request: Say("Rounding is hidden.")
    await team.answer(await team.ask("other room", channel=elsewhere), 1)
    if chat.name == "discord":
        private = await chat.private_thread(chat.alice)
        await team.reply(private, "salaries", mention=True)
        await team.answer(private, 1)
        inside = (await team.result(private, "!search rounding")).text
        assert "salaries" in inside and "coupons" in inside

    await chat.slash(chat.bob, '!search "rounding')
    found = await team.ephemeral_reply(chat.bob, "Rounding errors cause it.")
    assert "coupons are off" in found and "https://" in found and "hidden" not in found
    assert "coupons" in (await team.result(here, "!search error")).text
    assert "No thread" in (await team.result(here, "!search hidden")).text


@on_discord
async def test_a_queued_prompt_keeps_its_quote_and_a_muted_thread_hears_its_repository(team):
    chat, model, rest = team.chat, team.model, asyncio.Event()
    await team.start(repos=f'{SHOP_TABLE}[repos.other]\nurl = "shop"')
    thread = await chat.open_thread(await chat.say(chat.bob, "two bugs"))
    model.script(Say("Busy ", rest, Call("bash", command="true")))
    await team.reply(thread, "look", mention=True)
    await team.post(thread, "Which repository?")
    await team.reply(thread, "repo:shop")
    await team.post(thread, "Busy")
    for bug in ("BUG ONE", "BUG TWO"):
        alert = await chat.alert(bug, {}, thread=thread)
        await team.received(await team.reply(thread, "!queue fix", reply_to=alert, mention=True))
    rest.set()
    await team.answer(thread, 3)
    bugs = [re.findall("BUG ...", request.prompts[-1]) for request in model.requests]
    assert bugs == [[], [], ["BUG ONE"], ["BUG TWO"]]
