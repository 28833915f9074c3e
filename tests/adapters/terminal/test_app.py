import asyncio
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from adapters.cli.deleting import delete
from adapters.cli.settings import load
from adapters.terminal.store import LOBBY, Post
from bot.chat.commands.table import COMMANDS
from bot.problem import Problem
from bot.render.page import Button, Page
from tests.scenarios.installed import git, make_repo
from tests.standins.model import Call, Say


async def test_with_no_settings_a_fork_has_the_files_of_the_chosen_answer_and_all_is_kept(terminal):
    async with terminal.open() as ada:
        await ada.sees(f"its own clone of {terminal.shop} at main")
        assert "uncommitted" not in ada.posts()[0]
        await ada.say("$ echo tea > menu")
        await ada.sees("answer 1")
        await ada.say("$ echo cake >> menu", until="answer 2")
        await ada.press("ctrl+f", "up")
        ada.burst("enter", "enter")
        await ada.sees("Fork of answer 1 by ada: thread 1")
        fork = await ada.say("$ cat menu", until="answer 2")
        assert "tea" in fork and "cake" not in fork
        await ada.until(lambda: ada.threads()[2] == "  └ 2 $ cat menu")
    assert not (terminal.shop / "menu").exists()

    async with terminal.open() as ada:
        assert ada.threads() == ["  + New thread", "  1 $ echo tea > menu", "  └ 2 $ cat menu"]
        await ada.press("ctrl+t", "down", "enter")
        await ada.sees("ada forked answer 1: thread 2")
        assert "tea\ncake" in await ada.say("$ cat menu", until="answer 3")


async def test_undoing_several_answers_takes_a_second_click_and_redo_reverses_it(terminal):
    async with terminal.open(size=(80, 60)) as ada:
        await ada.say("$ echo tea > menu")
        await ada.sees("answer 1")
        await ada.say("$ echo cake >> menu", until="answer 2")
        await ada.until(lambda: "\n".join(ada.posts()).count("[Diff]") == 2)
        await ada.click("Undo", 0)
        await ada.click("Undo 2 answers")
        await ada.sees("back to the start")
        await ada.click("Redo")
        await ada.sees("back to answer 2")
        assert "tea\ncake" in await ada.say("$ cat menu", until="answer 3")


async def test_text_and_steps_show_as_they_come_and_escape_stops_the_run(terminal, model):
    terminal.use(model)
    more = asyncio.Event()
    steps = Call("read", path="prices.py"), Call("bash", command="echo begun; sleep 60")
    model.script(Say("## Plan\n\nFirst **this**", more, ", then that.", *steps))
    async with terminal.open() as ada:
        await ada.say("Look")
        await ada.sees("Plan\n\nFirst this\n[Stop]")
        more.set()
        await ada.sees("✓ read prices.py\n⏳ bash echo begun; sleep 60\nbegun")
        assert ada.threads()[1].startswith("▶ 1")
        await ada.press("escape")
        await ada.sees("answer 1 · stopped")
        await ada.until(lambda: ada.threads()[1].startswith("  1"))


@pytest.mark.slow
async def test_quitting_stops_the_run_and_the_next_start_offers_to_go_on(terminal, model):
    terminal.use(model)
    model.script(Say(Call("bash", command="echo begun; sleep 60")), Say("All done."))
    async with terminal.open() as ada:
        await ada.say("Work")
        await ada.sees("\nbegun")
        await ada.say("!queue Afterwards")
        await ada.press("ctrl+q")
        await ada.until(lambda: ada.app.return_code == 0)
    async with terminal.open() as ada:
        await ada.press("ctrl+t", "down", "enter")
        await ada.sees("I am holding 1 message")
        assert len(model.requests) == 1
        await ada.click("Continue")
        await ada.sees("All done.")


async def test_buttons_work_by_mouse_and_by_key_and_bring_the_work_home(terminal):
    async with terminal.open(size=(120, 50)) as ada:
        await ada.say("$ echo tea > menu")
        await ada.click("Diff")
        await ada.sees("+tea\nSaved as\n")
        patch = Path(ada.posts()[-1].rpartition("\n")[2])
        git(terminal.shop, "apply", "--check", patch)
        await ada.press("shift+tab")
        assert str(ada.app.focused.label) == "Pull request"
        await ada.press("enter")
        await ada.sees("ada pushed forkbot/")
        [pushed] = git(terminal.shop, "branch", "--list", "forkbot/*").split()
        assert git(terminal.shop, "show", f"{pushed}:menu") == "tea"
        assert git(terminal.shop, "status", "--porcelain") == ""


async def test_text_stays_text_and_a_secret_stays_off_the_screen_and_the_disk(terminal, model):
    terminal.use(model)
    trap = "[b red]x[/] [@click=app.quit]y[/] [/nope] \x1b]0;title\x07\x9b2J"
    key = model.env["TEST_MODEL_KEY"]
    model.script(Say(f"{trap}\n\n```\n{trap}\n```"))
    async with terminal.open(size=(200, 30)) as ada:
        await ada.say(f"[/b]{key} {trap}")
        await ada.sees("answer 1")
        await ada.say(f"!name {trap}", until="named this thread")
        await ada.press("ctrl+f")
        picker = ada.screen()
        await ada.press("escape")
        await ada.pilot.pause()
        screen = ada.screen()
    assert picker.count("[b red]x[/]") and screen.count("[b red]x[/]") == 7
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", screen + picker)
    stored = b"".join(each.read_bytes() for each in terminal.folder.rglob("posts.db*"))
    assert b"[/nope]" in stored and key.encode() not in stored and key not in screen


async def test_the_composer_completes_commands_takes_lines_and_recalls_the_last_message(terminal):
    (terminal.shop / "draft").touch()
    async with terminal.open() as ada:
        await ada.sees("You have uncommitted changes")
        await ada.press("!", "u")
        assert "!undo [N]" in ada.screen() and "!fork" not in ada.screen()
        await ada.press("tab", "ctrl+j", "1")
        assert ada.area.text == "!undo \n1"
        await ada.press("enter")
        await ada.sees("That works inside one of my threads")
        await ada.press("up")
        assert ada.area.text == "!undo \n1"
        assert ada.threads() == ["  + New thread"]


async def test_a_new_thread_has_what_was_committed_a_moment_ago(terminal):
    async with terminal.open() as ada:
        await ada.say("!sh true")
        await ada.sees("answer 1")
        git(terminal.shop, "commit", "--allow-empty", "-m", "Just now")
        await ada.press("ctrl+n")
        await ada.say("!sh git log -1 --format=%s")
        await ada.sees("Just now")


@pytest.mark.slow
async def test_each_repository_has_its_own_threads_and_one_chat_at_a_time(terminal):
    other = make_repo(terminal.folder / "other")
    async with terminal.open() as ada:
        await ada.say("$ true")
        await ada.sees("answer 1")
        with pytest.raises(Problem, match="Another `forkbot chat` is open"):
            async with terminal.open():
                pass
    async with terminal.open(repo=str(other)) as ada:
        assert ada.threads() == ["  + New thread"]


@pytest.mark.slow
async def test_every_command_works(terminal, model):
    terminal.use(model)
    model.models.add("other")
    model.respond = lambda request: Say("Noted.")
    talk = [
        ("!sh echo tea > menu", "answer 2"),
        ("!diff", "+tea"),
        ("!undo", "answer 1"),
        ("!redo", "answer 2"),
        ("!bisect test ! -e menu", "first fails at answer 2"),
        ("!stop", "Nothing"),
        ("!model", "test/test-model"),
        ("!thinking", "default"),
        ("!status", "ontext"),
        ("!setup show", "no adopted setup"),
        ("!prove", "nothing to run"),
        ("!skill", "skills"),
        ("!reload", "hanged"),
        ("!remember Tea is hot.", "I will remember"),
        ("!memory", "The memory of"),
        ("!forget 1", "removed this"),
        ("!aside psst", None),
        ("!queue go on", "answer 3"),
        ("!compact", "ummar"),
        ("!schedule in 2 days -- make tea", "is open"),
        ("!schedules", "Remove"),
        ("!mute", "mention"),
        ("!unmute", "mention"),
        ("!name Tea", "named this thread"),
        ("!search psst", "thread 1"),
        ("!pr", "ada pushed forkbot/"),
        ("!push", "a branch of its own"),
        ("!ready", "no pull request"),
        ("!review 1", "forge"),
        ("!export", "Saved as"),
        ("!help", "Ctrl+F"),
        ("!race test/test-model test/other -- hurry", "tie for first"),
        ("!tree", "← here"),
        ("!compare", "Comparison of"),
    ]
    async with terminal.open() as ada:
        await ada.say("Hello")
        await ada.sees("answer 1")
        for command, reply in talk:
            await ada.say(command, until=reply)
        await ada.say("!fork 1")
        await ada.sees("Fork of answer 1")
        await ada.say("!sh echo pie > dessert", until="answer 2")
        await ada.say("!adopt", until="[Take the fork's files]")
        await ada.click("Take the fork's files")
        await ada.sees("Adopted into")
    tried = {command.split()[0] for command, _ in talk} | {"!fork", "!adopt"}
    assert tried == {f"!{command.name}" for command in COMMANDS}


async def test_deleting_a_session_takes_its_posts_and_files_and_leaves_the_others(terminal):
    async with terminal.open() as ada:
        await ada.say("$ echo zebra > menu")
        await ada.sees("answer 1")
        await ada.say("!diff", until="Saved as")
        [log] = terminal.folder.rglob("sessions/*.jsonl")
        await ada.press("ctrl+n")
        await ada.say("!sh true")
        await ada.sees("answer 1")
    await delete(load(), log.stem)
    kept = [each for each in (log.parents[1] / "terminal").rglob("*") if each.is_file()]
    assert not [each for each in kept if b"zebra" in each.read_bytes()]
    async with terminal.open() as ada:
        assert [row.split()[0] for row in ada.threads()] == ["+", "2"]


async def test_every_button_is_on_the_screen_and_one_that_goes_passes_its_focus_to_no_other(
    terminal,
):
    labels = ["Allow for this session", "Always for this repository", "Deny"]
    asking = Page("", buttons=tuple(Button(label, f"x:{label}") for label in labels))
    async with terminal.open() as ada:
        channel = ada.app._channel
        channel.show(Post("asking", LOBBY, asking))
        channel.show(running := Post("run", LOBBY, Page("", buttons=(Button("Stop", "stop:1"),))))
        await ada.until(lambda: all(label in ada.screen() for label in [*labels, "Stop"]))
        await ada.press("shift+tab", "shift+tab")
        await ada.pilot.resize_terminal(120, 24)
        await ada.until(lambda: "repository   Deny" in ada.screen())
        # The buttons are drawn again first, and the composer has the focus meanwhile.
        await ada.until(lambda: ada.app.focused is not ada.area)
        assert str(ada.app.focused.label) == "Deny"
        await ada.press("escape")
        for end in (
            partial(channel.show, replace(running, page=Page(""))),
            partial(channel.delete, running),
        ):
            channel.show(running)
            await ada.sees("[Stop]")
            await ada.press("shift+tab")
            assert str(ada.app.focused.label) == "Stop"
            end()
            await ada.until(lambda: "[Stop]" not in ada.posts())
            assert ada.app.focused is ada.area


async def test_keys_that_come_in_one_burst_keep_their_order(terminal):
    async with terminal.open() as ada:
        await ada.say("$ true")
        await ada.sees("answer 1")
        ada.burst("a", "enter", "b", "ctrl+n", "c", "enter", "ctrl+q")
        await ada.until(lambda: ada.app.return_code == 0)
    logs = [each.read_text() for each in terminal.folder.rglob("sessions/*.jsonl")]
    prompts = sorted(re.findall(r'"speaker_id":"ada","text":"(.*?)"', log) for log in logs)
    assert prompts == [["$ true", "a"], ["c"]]


async def test_a_damaged_file_of_posts_is_named_with_its_remedy(terminal):
    folder = load().data_dir / "terminal"
    folder.mkdir(parents=True)
    (folder / "posts.db").write_text("rubbish" * 100)
    with pytest.raises(Problem, match=r"posts\.db cannot be kept.*Move it aside"):
        async with terminal.open():
            pass


@pytest.mark.slow
async def test_a_long_thread_opens_at_its_end_and_shows_the_rest_on_request(terminal):
    async with terminal.open() as ada:
        for number in range(40):
            ada.app._channel.store.save(Post(str(number), LOBBY, Page("", f"post {number}")))
        await ada.press("ctrl+n")
        await ada.until(lambda: "post 39" in ada.screen())
        assert ada.posts() == [f"post {number}" for number in range(10, 40)]
        await ada.press("shift+tab", "enter")
        await ada.sees("post 0")
        assert ada.posts()[1:] == [f"post {number}" for number in range(40)]


async def test_the_word_stop_stops_a_run_and_is_a_prompt_when_nothing_runs(terminal, model):
    terminal.use(model)
    model.script(Say("Thinking ", asyncio.Event()), Say("Stop what?"))
    async with terminal.open() as ada:
        await ada.say("Look")
        await ada.sees("Thinking")
        await ada.say("Stop!")
        await ada.sees("answer 1 · stopped")
        assert len(model.requests) == 1
        await ada.say("stop", until="Stop what?")


async def test_with_kubernetes_it_runs_here_and_names_the_toolchain_that_it_lacks(terminal, model):
    tables = '[kubernetes]\nimage = "example.com/forkbot"\n[sandbox]\ntoolchains = ["/no/such/go"]'
    terminal.use(model, tables)
    async with terminal.open(size=(200, 24)) as ada:
        await ada.sees("are left out: /no/such/go")
        await ada.say("!sh echo $((6 * 7007))")
        await ada.sees("42042")
