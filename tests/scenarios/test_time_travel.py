"""Undo and redo, diffs, the tree, and a disk that stays bounded."""

import asyncio
import subprocess

import pytest

from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE, bash, one_machine, one_platform
from tests.standins.model import Say, Think


async def wishes(team, *commands, **settings):
    await team.start(**settings)
    for number, command in enumerate(commands, 1):
        team.model.script(bash(command), Say(f"Did {number}."))
    return await team.answered(*(f"wish {number}" for number in range(1, len(commands) + 1)))


async def test_undo_takes_back_talk_and_files_together_and_redo_returns_both(team, barrier):
    server = f"{barrier.command}; echo a server wrote this > between; {barrier.command}"
    second = f"echo two > note; echo x > ~/late; ({server}) >/dev/null 2>&1 &"
    repos = f'{SHOP_TABLE}allow_hosts = ["{barrier.host}"]'
    thread = await wishes(team, "echo one > note", second, repos=repos)
    await team.until(lambda: "Diff" in team.chat.posts(thread)[-1].buttons)
    barrier.lifted.set()  # so the write comes after the answer's checkpoint
    await team.until(lambda: len(barrier.arrivals) == 2)
    await team.reply(thread, "!undo")
    first_undo = await team.post(thread, "back to answer 1")
    await team.jobs_done()

    await team.restart()
    await team.chat.click(team.chat.alice, first_undo, "Redo")
    await team.post(thread, "back to answer 2")
    assert "a server wrote" in await team.look(thread, 3, "cat between ~/late")
    assert "Did 2." in team.model.requests[-1].text

    await team.chat.click(team.chat.alice, await team.answer(thread, 2), "Undo")
    question = await team.post_with_button(thread, "Undo 2 answers")
    assert len(team.bot.recorded("moved")) == 1, "nothing is undone before the second tap"
    await team.chat.click(team.chat.alice, question, "Undo 2 answers")
    await team.post_with_button(thread, "Redo", first_undo)
    await team.chat.click(team.chat.bob, first_undo, "Redo")
    await team.ephemeral_reply(team.chat.bob, "no longer the last undo")
    assert await team.look(thread, 4, "cat note; ls ~; find . -name between") == "one\n"
    assert "Did 1." in team.model.requests[-1].text and "wish 2" not in team.model.requests[-1].text
    await team.reply(thread, "!redo")
    await team.ephemeral_reply(team.chat.alice, "nothing to redo")
    await team.chat.click(team.chat.bob, question, "Undo 2 answers")
    await team.ephemeral_reply(team.chat.bob, "has moved on")

    await team.reply(thread, "!fork 2")
    child, _ = await team.fork_thread(thread)
    assert (
        await team.look(child, 3, "cat note; ls between ~/late 2>&- || true")
        == "two\n/home/sandbox/late\n"
    )
    assert team.model.refused == team.chat.refused == []


@one_platform
async def test_undo_is_refused_in_mid_run_at_the_start_and_for_no_answer(team):
    alice, thread = team.chat.alice, await wishes(team, "echo one > note")
    team.model.script(Say("Busy ", rest := asyncio.Event()))
    await team.reply(thread, "more")
    await team.post(thread, "Busy")
    await team.reply(thread, "!undo")
    await team.ephemeral_reply(alice, "in mid-run")
    rest.set()
    await team.answer(thread, 2)
    for text, words in [
        ("!undo 99", "no answer 99"),
        ("!undo that", "only the number"),
        ("!adopt", "no fork"),
    ]:
        await team.reply(thread, text)
        await team.ephemeral_reply(alice, words)
    assert await team.look(thread, 3, "cat note") == "one\n"

    await team.reply(thread, "!undo 0")
    await team.post(thread, "back to the start")
    await team.reply(thread, "!undo")
    await team.ephemeral_reply(alice, "at the start already")
    assert "note" not in await team.look(thread, 4, "ls")
    assert len(team.model.requests[-1].prompts) == 1


async def test_a_forks_first_request_begins_with_exactly_what_its_parent_sent(team):
    await team.start()
    team.model.script(Say(Think("Hm."), *bash("ls").pieces), Say(Think("So."), "Listed."))
    thread = await team.answered("first", "second")
    parent = team.model.requests[-1].body
    await team.reply(thread, "!fork 1 other")
    child, _ = await team.fork_thread(thread)
    await team.answer(child, 2)
    fork = team.model.requests[-1].body
    assert fork["messages"][-1] != parent["messages"][-1]
    assert len(fork["messages"]) >= 5 and fork["messages"][:-1] == parent["messages"][:-1]
    assert fork | {"messages": []} == parent | {"messages": []}


@one_platform
@pytest.mark.slow
async def test_forks_still_work_after_a_force_push_upstream(team):
    thread = await wishes(team, "echo one > note; git add note; git commit -qm Note")
    git(team.repo, "checkout", "-q", "--orphan", "rewritten")
    git(team.repo, "rm", "-qf", "prices.py")
    git(team.repo, "commit", "-qm", "Rewritten")
    git(team.repo, "branch", "-qM", "main")
    git(team.repo, "reflog", "expire", "--expire=now", "--all")
    git(team.repo, "gc", "-q", "--prune=now")
    other = await team.ask(f"branch:{git(team.repo, 'rev-parse', 'HEAD')} hello")
    await team.answer(other, 1)

    await team.reply(thread, "!fork 1")
    child, _ = await team.fork_thread(thread, other)
    seen = await team.look(
        child, 2, "git fsck 2>&1 | grep -v dangling; git log --format=%s; cat prices.py"
    )
    assert seen.startswith("Note\nStart\ndef total")


async def test_the_diff_is_a_patch_that_git_applies(team, tmp_path):
    first = (
        "sed -i 's/\\[1:\\]//' prices.py; git commit -qam Fix; echo junk > .gitignore; touch junk"
    )
    thread = await wishes(team, first, "printf '\\0\\1\\2' > logo.bin; rm AGENTS.md")
    await team.reply(thread, "!diff")
    summary = await team.post(thread, "From the start to answer 2: 4 files +2 −2")
    assert "logo.bin" in summary.text and "junk" not in summary.text
    [patch] = (await team.until(lambda: team.chat.posts(thread)[-1].files)).values()
    git(tmp_path, "clone", "-q", str(team.repo), "copy")
    copy = tmp_path / "copy"
    subprocess.run(["git", "apply"], cwd=copy, input=patch, check=True)
    assert (copy / "logo.bin").read_bytes() == b"\0\1\2" and not (copy / "AGENTS.md").exists()
    assert "sum(prices)" in (copy / "prices.py").read_text()

    answer = await team.answer(thread, 2)
    assert "2 files +0 −1" in answer.text
    await team.chat.click(team.chat.bob, answer, "Diff")
    assert "prices.py" not in (await team.post(thread, "From answer 1 to answer 2")).text


@pytest.mark.slow
async def test_the_tree_shows_each_branch_with_its_link_title_changes_and_cost(team):
    thread = await wishes(team, "echo one > note")
    await team.reply(thread, "!fork 1 model:fake/offline $ seq 3 > more")
    child, _ = await team.fork_thread(thread)
    await team.answer(child, 2)
    await team.until(lambda: "Diff" in team.chat.posts(child)[-1].buttons)
    await team.reply(thread, "!tree")
    root, fork = (await team.post(thread, "← here")).text.split("\n")
    assert root == "“wish 1” · test/test-model · at answer 1 · 1 file +1 −0 · $0.00 · ← here"
    assert fork.startswith("└ from answer 1: ") and "$ seq 3" in fork
    assert fork.endswith("fake/offline · at answer 2 · 2 files +4 −0 · $0.00")
    assert child.replace(".", "") in fork.replace(".", "")


@one_platform
@one_machine("It watches the workspace's folder go. With pods, the whole pod goes.")
@pytest.mark.slow
async def test_an_idle_sandbox_stops_and_its_workspace_goes_and_comes_back(team):
    limits = "[limits]\nidle_sandbox_minutes = 0.02\nidle_workspace_hours = 0.0004\n"
    late = "(until [ -e ~/go ]; do sleep 0.05; done; echo late > ~/late; sleep 600) >&- 2>&- &"
    thread = await wishes(team, f"{late} echo one > note")
    home = team.bot.clones()[0].with_name("home")
    (home / "go").touch()  # so the write comes after the answer's checkpoint
    await team.until(lambda: (home / "late").exists() and (home / "late").read_text())
    await team.bot.shut_down()
    await team.start(repos=SHOP_TABLE + limits)
    await team.until(lambda: not team.bot.clones())
    assert await team.look(thread, 2, "cat note ~/late; sleep 600 >&- 2>&- &") == "one\nlate\n"

    await team.until(lambda: not team.bot.clones())
    seen = await team.look(thread, 3, "cat note ~/late /proc/[0-9]*/comm")
    assert seen.startswith("one\nlate\n") and "sleep" not in seen


@one_platform
@pytest.mark.slow
async def test_what_is_too_big_for_a_checkpoint_is_named_and_outlives_an_undo(team):
    big = "echo cache > .gitignore; mkdir cache; head -c 3000000 /dev/urandom > cache/blob"
    thread = await wishes(team, big, "touch note", repos=SHOP_TABLE + "[limits]\ncheckpoint_mb = 1")
    assert "cache" in (await team.post(thread, "Too big for a checkpoint")).text
    await team.reply(thread, "!undo")
    assert "Too big" in (await team.post(thread, "back to answer 1")).text
    await team.reply(thread, "!redo")
    assert await team.look(thread, 3, "wc -c < cache/blob") == "3000000\n"
    assert "Too big" not in team.model.requests[-1].text

    await team.reply(thread, "!undo 1")
    assert await team.look(thread, 4, "ls -d cache 2>&- || echo gone") == "gone\n"
    assert "Too big" in team.model.requests[-1].prompts[-1]
    await team.reply(thread, "!undo 3")
    assert await team.look(thread, 5, "wc -c < cache/blob; rm -r cache") == "3000000\n"

    await team.reply(thread, "!undo 1")
    await team.reply(thread, "!undo 3")
    await team.look(thread, 6, "true")
    assert "Too big" in team.model.requests[-1].prompts[-1], "the kept folder is gone by now"


@pytest.mark.parametrize(
    "leak", ['echo "$KEY" > key.pem', 'printf "\\0$TOKEN" > data.bin', 'touch "$TOKEN"']
)
@one_platform
async def test_a_diff_never_shows_a_secret(team, leak):
    team.bot.env |= {"KEY": "first line\nsecond line", "TOKEN": "token-123456"}
    thread = await wishes(team, leak, repos=f'{SHOP_TABLE}env = ["KEY", "TOKEN"]')
    await team.reply(thread, "!diff")
    await team.post(thread, "holds a secret")
    assert not any(post.files or "token-123456" in post.text for post in team.chat.all_posts)


@one_platform
@pytest.mark.slow
async def test_delete_frees_everything_of_one_session(team):
    thread = await wishes(team, "mkdir locked; touch locked/x; chmod 0 locked")
    [log] = team.bot.data.glob("sessions/*")
    other = await team.answered("keep this one")
    result = await team.bot.run("delete", log.stem[:6])
    assert (result.status, result.out) == (0, f"Deleted session {log.stem}.\n")
    assert list(team.bot.data.glob(f"*/{log.stem}*")) == []
    assert "wish 1" not in (await team.bot.run("sessions")).out
    assert "prices.py" in await team.look(other, 2, "ls")
    await team.reply(thread, "!diff", mention=True)
    await team.ephemeral_reply(team.chat.alice, "inside one of my threads")
    assert list(team.bot.data.glob(f"*/{log.stem}*")) == []
