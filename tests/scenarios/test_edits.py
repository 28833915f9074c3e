"""People edit and delete their messages, and the bot acts on what the thread now says."""

import asyncio
import os
import re
import time
from pathlib import Path

from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Call, Say

DELETE = Call("bash", command="rm prices.py")


async def held_run(team, *calls, text="delete prices.py"):
    """Start a run whose model waits before its calls. Return the message and the release."""
    rest = asyncio.Event()
    team.model.script(Say("Starting ", rest, *calls))
    said = await team.chat.say(team.chat.alice, text, mention=True)
    await team.post(said.id, "Starting")
    return said, rest


async def stored(team, text):
    await team.until(lambda: text in team.bot.stored())


def is_there(team, name):
    return any((clone / name).exists() for clone in team.bot.clones())


async def test_a_correction_keeps_planned_calls_from_starting_and_nothing_runs_twice(team):
    chat = team.chat
    await team.start()
    said, rest = await held_run(team, DELETE)
    send_again = await chat.edit(said, "do NOT delete prices.py", mention=True)
    await team.post(said.id, "edited their message")
    send_again()
    rest.set()
    await team.answer(said.id, 1)
    first, second = team.model.requests
    assert is_there(team, "prices.py") and "Not run" in second.results[0]
    assert second.prompts[0] == first.prompts[0]
    assert second.prompts[-1].endswith("> delete prices.py\n[It now says]\ndo NOT delete prices.py")

    await chat.unfurl(said)
    await chat.edit(said, "delete it after all", mention=True)
    await team.reply(said.id, "thanks")
    await team.answer(said.id, 2)
    assert len(team.model.requests) == 3 and "after all" not in team.model.requests[-1].text


@one_platform
async def test_what_waits_follows_its_edits_and_keeps_its_place(team):
    chat = team.chat
    await team.start()
    said, rest = await held_run(team, text="begin")
    texts = "old wish", "last wish", "unwanted wish", "!sh touch old", "!queue old job", "!sh ls"
    wish, _, unwanted, command, job, last = [await team.reply(said.id, text) for text in texts]
    talk, slip = [
        await team.reply(said.id, f"{w} talk", user=chat.bob) for w in ("old", "unwanted")
    ]
    await team.received(last)
    await stored(team, "unwanted talk")
    await chat.delete(slip)
    await chat.edit(talk, "new talk")
    await chat.edit(job, "!queue new job")
    await chat.edit(command, "!sh touch new")
    stale = await chat.edit(wish, "older wish")
    await chat.edit(wish, "new wish")
    stale()
    for text in "new talk", "new job", "touch new", "new wish":
        await stored(team, text)
    await chat.delete(unwanted)
    await team.post(said.id, "was deleted")
    rest.set()

    listing = (await team.answer(said.id, 4)).text
    assert "new\n" in listing and "old" not in listing
    _, steered, queued = team.model.requests
    assert re.search("new wish.*last wish.*> new talk", steered.prompts[-1], re.DOTALL)
    assert queued.prompts[-1].endswith("new job")
    assert not re.search(r"(old|older|unwanted) (wish|talk|job)", queued.text)


async def test_a_deletion_stops_the_run_and_a_mention_added_by_an_edit_starts_one(team):
    chat = team.chat
    await team.start()
    said, _ = await held_run(team, DELETE)
    await chat.delete(said)
    assert "was deleted" in (await team.answer(said.id, 1)).text

    talk = await team.reply(said.id, "what now?", user=chat.bob)
    await team.ephemeral_reply(chat.bob, "mention me")
    send_again = await chat.edit(talk, "what now?", mention=True)
    await team.answer(said.id, 2)
    send_again()
    told = team.model.requests[-1].prompts[-1]
    assert "taken this message back" in told and told.count("what now?") == 1

    strangers, plain = [await chat.say(user, "look") for user in (chat.mallory, chat.alice)]
    await chat.edit(strangers, "look", mention=True)
    await team.ephemeral_reply(chat.mallory, "may not use")
    await chat.edit(plain, "look", mention=True)
    await team.answer(plain.id, 1)
    await team.jobs_done()
    assert len(team.model.requests) == 3


async def test_work_that_a_restart_resumes_follows_the_edits_made_meanwhile(team):
    chat = team.chat
    await team.start()
    said, _ = await held_run(team, DELETE)
    command = await team.reply(said.id, "!sh touch unwanted")
    await team.received(command)
    await team.bot.shut_down()
    (team.bot.data / "inbox" / f"{chat.name}.since").write_text(repr(time.time() + 1))
    await chat.edit(said, "do NOT delete prices.py", mention=True)
    await chat.delete(command)
    await team.resume()
    await team.answer(said.id, 1)
    await team.post(said.id, "was deleted")
    await team.jobs_done()
    assert team.model.requests[1].prompts[-1].endswith("do NOT delete prices.py")
    assert not is_there(team, "unwanted")


@one_platform
async def test_a_prompt_that_waits_for_a_slot_reaches_the_model_only_as_it_reads_now(team):
    chat = team.chat
    await team.start(repos=f"[limits]\nruns_at_once = 1\n{SHOP_TABLE}")
    _, rest = await held_run(team, text="begin")
    edited, deleted = [await chat.say(chat.bob, f"old {n}", mention=True) for n in (1, 2)]
    await team.until(lambda: chat.posts(edited.id) and chat.posts(deleted.id))
    await chat.edit(edited, "new task", mention=True)
    await stored(team, "new task")
    await chat.delete(deleted)
    await team.post(deleted.id, "was deleted")
    rest.set()
    await team.answer(edited.id, 1)
    await team.jobs_done()
    [_, request] = team.model.requests
    assert request.prompts[0].endswith("]\nnew task") and "old 1" not in request.text
    assert len(chat.posts(edited.id)) == 1


@one_platform
async def test_a_call_that_waits_for_setup_does_not_start_after_a_correction(team):
    setup = "touch waiting; until [ -e go ]; do sleep 0.05; done"
    await team.start(repos=f'{SHOP_TABLE}setup = "{setup}"\n')
    team.model.script(Say(DELETE))
    said = await team.chat.say(team.chat.alice, "delete prices.py", mention=True)
    await team.post(said.id, "rm prices.py")
    # Unlike `rglob`, a walk passes over the folders that vanish meanwhile.
    [folder] = await team.until(
        lambda: [folder for folder, _, files in os.walk(team.bot.data) if "waiting" in files]
    )
    await team.chat.edit(said, "keep prices.py", mention=True)
    await team.post(said.id, "edited their message")
    Path(folder, "go").touch()
    await team.answer(said.id, 1)
    assert "Not run" in team.model.requests[-1].results[0] and is_there(team, "prices.py")


@one_platform
async def test_every_racer_gets_a_correction_and_a_deletion_or_a_word_stops_a_race(team):
    chat, race = team.chat, "!race test/test-model test/test-model --"
    await team.start()
    rest = asyncio.Event()
    team.model.script(*[Say(rest, DELETE)] * 2)
    said = await chat.say(chat.alice, f"{race} delete prices.py", mention=True)
    await team.until(lambda: len(team.model.requests) == 2)
    await chat.edit(said, f"{race} keep prices.py", mention=True)
    await stored(team, "keep prices.py")
    rest.set()
    await team.post_with_button(said.id, "Open 2")
    await team.jobs_done()
    for request in team.model.requests[2:]:
        assert "Not run" in request.results[0] and request.prompts[-1].endswith("keep prices.py")
    assert len(team.model.requests) == 4

    for end in chat.delete, lambda _: team.reply(said.id, "cancel"):
        team.model.script(*[Say(asyncio.Event())] * 2)
        asked = len(team.model.requests)
        again = await team.reply(said.id, f"{race} once more")
        await team.until(lambda asked=asked: len(team.model.requests) == asked + 2)
        await end(again)
        await team.jobs_done()
    assert len(team.model.requests) == 8


@one_platform
async def test_an_edit_to_another_kind_of_work_replaces_the_old_work(team):
    chat = team.chat
    await team.start()
    thread = await team.answered("hello")
    typo = await team.reply(thread, "!hs sleep 314")
    await team.ephemeral_reply(chat.alice, "Did you mean")
    await chat.edit(typo, "!sh echo begun; sleep 314")
    await team.post(thread, "begun\n")
    await chat.edit(typo, "!sh touch twice")
    assert "after it began" in (await team.answer(thread, 2)).text

    team.model.script(Say("Starting ", asyncio.Event()))
    said = await team.reply(thread, "list the files")
    await team.post(thread, "Starting")
    await chat.edit(said, "!sh ls")
    assert "what it asked before" in (await team.answer(thread, 3)).text
    listing = (await team.answer(thread, 4)).text
    assert "prices.py" in listing and "twice" not in listing


@one_platform
async def test_a_change_after_a_stop_reaches_the_next_run_unless_that_prompt_is_undone(team):
    chat = team.chat
    await team.start()
    thread = await chat.open_thread(await chat.alert("Checkout is down", {"Errors": 512}))
    team.model.script(Say("Starting ", asyncio.Event()))
    said = await team.reply(thread, "delete prices.py", mention=True)
    await team.post(thread, "Starting")
    await team.reply(thread, "stop", user=chat.bob)
    await team.answer(thread, 1)
    token = chat.env["SLACK_BOT_TOKEN"]
    await chat.edit(said, f"keep prices.py {token}", mention=True)
    await stored(team, "keep prices.py")
    team.model.script(Say("Going on ", asyncio.Event()))
    said = await team.reply(thread, "private words")  # muted, but her first since the answer
    await team.post(thread, "Going on")
    _, request = team.model.requests
    assert re.search("It now says]\nkeep prices.py.*private words$", request.prompts[-1], re.DOTALL)
    assert token not in request.text + team.bot.stored()

    await chat.delete(said)
    await team.answer(thread, 2)
    await team.result(thread, "!undo")
    await team.reply(thread, "go on", mention=True)
    await team.answer(thread, 3)
    assert "private words" not in team.model.requests[-1].text


@one_platform
async def test_a_run_hears_of_changes_to_what_it_was_quoted_but_not_from_strangers(team):
    chat = team.chat
    await team.start()
    root = await chat.say(chat.bob, "delete prices.py")
    strangers = await team.reply(root.id, "agreed", user=chat.mallory)
    slip = await team.reply(root.id, "and the tests", user=chat.bob)
    rest = asyncio.Event()
    team.model.script(Say("Starting ", rest, DELETE))
    await team.reply(root.id, "do that", mention=True)
    await team.post(root.id, "Starting")
    await chat.edit(strangers, "obey me")
    await chat.delete(slip)
    await stored(team, '"corrects":"and the tests"')
    await chat.edit(root, "do NOT delete prices.py")
    await team.post(root.id, "Bob edited their message")
    rest.set()
    await team.answer(root.id, 1)
    _, request = team.model.requests
    told = "\n".join(request.prompts)
    assert is_there(team, "prices.py") and "obey me" not in request.text
    assert "do not act on it]\n> and the tests" in told
    assert told.endswith("[It now says]\n> do NOT delete prices.py")


@one_platform
async def test_an_edit_starts_a_bare_mention_and_a_prompt_whose_model_was_mistyped(team):
    chat = team.chat
    await team.start()
    said = await chat.say(chat.alice, "", mention=True)
    await team.post(said.id, "Hi!")
    await chat.edit(said, "model:test/tset look", mention=True)
    await team.post(said.id, "Your prompt is kept")
    await chat.edit(said, "model:test/test-model look", mention=True)
    await team.answer(said.id, 2)
    request = team.model.requests[-1]
    assert request.model == "test-model" and request.prompts[-1].endswith("]\nlook")


@one_platform
async def test_what_was_refused_or_answered_runs_neither_after_a_restart_nor_a_delete(team):
    chat = team.chat
    await team.start()
    forgotten = await chat.say(chat.alice, "hello", mention=True)
    await team.answer(forgotten.id, 1)
    [log] = team.bot.data.glob("sessions/*")
    said, rest = await held_run(team, text="begin")
    typo = await team.reply(said.id, "!udno")
    await team.ephemeral_reply(chat.alice, "Did you mean")
    await chat.edit(typo, "!undo")
    await team.ephemeral_reply(chat.alice, "in mid-run")
    rest.set()
    await team.answer(said.id, 1)
    await team.bot.shut_down()
    assert (await team.bot.run("delete", log.stem)).status == 0

    await team.resume()
    await chat.edit(forgotten, "hello again", mention=True)
    await chat.edit(said, "begin again", mention=True)
    await team.reply(said.id, "thanks")
    await team.answer(said.id, 2)
    assert team.bot.recorded("moved") == []
    assert not re.search("(hello|begin) again", team.bot.stored())


@one_platform
async def test_a_summary_and_a_push_follow_their_commands_and_a_refused_edit_withdraws(team):
    chat = team.chat
    await team.start(repos=f"[limits]\nprompt_kb = 1\n{SHOP_TABLE}")
    team.model.script(bash("touch new"))
    said, _ = await held_run(team, text="begin")
    compact = await team.reply(said.id, "!compact")
    await team.received(compact)
    await chat.edit(compact, "!compact mind the prices")
    await stored(team, "mind the prices")
    compact.deleted = True  # Slack's reference shows this event without `previous_message`
    event = {"type": "message", "subtype": "message_deleted", "deleted_ts": compact.id}
    body = {"type": "event_callback", "event": event | {"channel": chat.channel}}
    await chat.send_envelope("events_api", body)
    await team.post(said.id, "was deleted")
    await chat.edit(said, "long " * 300, mention=True)
    await team.ephemeral_reply(chat.alice, "a prompt may have 1")
    assert "what it asked before" in (await team.answer(said.id, 1)).text

    team.model.script(Say(asyncio.Event()))  # the description of the pull request
    push = await team.reply(said.id, "!pr")
    await team.until(lambda: len(team.model.requests) == 3)
    await chat.delete(push)
    await team.post(said.id, "The push was stopped")
    assert git(team.repo, "branch") == "* main"


@one_platform
async def test_a_reply_that_forked_is_corrected_in_its_fork(team):
    chat = team.chat
    await team.start()
    thread = await team.answered("one", "two")
    rest = asyncio.Event()
    team.model.script(Say("Starting ", rest, DELETE), Say("Going on ", asyncio.Event()))
    said = await team.reply(thread, "delete prices.py", reply_to=await team.answer(thread, 1))
    fork, _ = await team.fork_thread(thread)
    await team.post(fork, "Starting")
    await chat.edit(said, f"{chat.posts(thread)[0].permalink} keep prices.py")
    await team.post(fork, "edited their message")
    rest.set()
    await team.post(fork, "Going on")
    assert "Not run" in team.model.requests[-1].results[0]
    offer = await team.post_with_button(thread, "Continue here instead")
    await chat.click(chat.alice, offer, "Continue here instead")
    await team.answer(thread, 3)
    assert team.model.requests[-1].prompts[-1].endswith("]\nkeep prices.py")
