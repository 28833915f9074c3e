"""`kill -9` of the bot leaves no process behind, and nothing that the next bot trips over."""

import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import pytest

from bot.workspace.sandbox.rootfs import python
from bot.workspace.setup import Reruns
from tests.bot.workspace.fixtures import sh, until
from tests.bot.workspace.full_round import FILES, STEPS, play

DEBRIS = ("mirrors/*/**/*.lock", "*/*.git/**/tmp_*", "*/*.git/**/*.keep", "changes/*/draft-*")


def survivors(tmp_path):
    """The processes that name the folder, or have a part of it mounted."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (process / "cmdline").read_bytes()
            marks = command + (process / "mountinfo").read_bytes()
            if f"{tmp_path.parent.name}/{tmp_path.name}/".encode() in marks:
                found.append(command)
    return found


@contextmanager
def bot_process(*arguments):
    command, pipe = (
        [sys.executable, "-m", "tests.bot.workspace.full_round", *arguments],
        subprocess.PIPE,
    )
    root = Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe, text=True) as bot:
        try:
            yield bot
        finally:
            bot.kill()


@pytest.mark.parametrize("seed", range(int(os.environ.get("FORKBOT_SEEDS", 1))))
@pytest.mark.slow
async def test_all_of_it_works_again_after_kills_at_random_moments(
    seed, source, data_dir, tmp_path
):
    chance, moments = random.Random(seed), []
    source.commit({"package.json": "timed"} | {f"many/{n}": "first\n" for n in range(FILES)})
    await play(tmp_path / "timed", source.url, "timed", "a", lambda _: moments.append(time.time()))
    lengths = dict(zip(STEPS, (end - began for began, end in pairwise(moments)), strict=True))

    source.commit({"package.json": "session", "noise": chance.randbytes(1 << 20)})
    for attempt, step in enumerate(sorted(chance.choices(STEPS, k=4), key=STEPS.index)):
        with bot_process(data_dir, source.url, "session", str(attempt)) as bot:
            assert f"{step}\n" in bot.stdout
            time.sleep(chance.uniform(0, lengths[step]))
        await until(lambda: not survivors(tmp_path))
    await play(data_dir, source.url, "session", "last")
    assert [path for pattern in DEBRIS for path in data_dir.glob(pattern)] == []


async def test_git_and_ssh_die_with_the_bot(data_dir, tmp_path, program, user_config):
    program("ssh", f"touch {tmp_path}/called; sleep 90")
    with bot_process(data_dir, "git@example.invalid:shop", "session", "0"):
        await until((tmp_path / "called").exists)
        assert any(b"bin/ssh" in command for command in survivors(tmp_path))
    await until(lambda: not survivors(tmp_path))


async def test_what_a_killed_fetch_left_is_cleared(workspaces, source, data_dir):
    source.git("branch", "gone")
    await workspaces.fetch(source.url, None)
    (mirror,) = data_dir.glob("mirrors/*.git")
    names = ("refs/heads/main.lock", "packed-refs.new", "objects/pack/tmp_pack_a", "shallow_a")
    for name in names:
        (mirror / name).touch()
    source.git("branch", "--delete", "gone")
    commit = source.commit({"app.py": "two"})
    assert (await workspaces.fetch(source.url, "main")).commit == commit
    assert [name for name in names if (mirror / name).exists()] == []


async def test_gits_locks_are_cleared_only_when_nothing_can_hold_them(workspace):
    await sh(workspace, "touch .git/index.lock .git/refs/heads/main.lock Cargo.lock")
    await sh(workspace, "test -e .git/index.lock")
    await workspace.close()
    assert await sh(workspace, "git add -A; git commit -qm Work; ls") == "Cargo.lock\napp.py"
    assert workspace.take_notes() == [
        "[A git that was killed had left locks, now removed: "
        ".git/index.lock, .git/refs/heads/main.lock.]"
    ]


@pytest.mark.parametrize("first", ["tool", "merge"])
async def test_half_a_merge_is_taken_back(workspace, first):
    half = """if True:
        import os
        from inside.worktree import FileContent, editing
        with editing() as edits:
            edits.write("app.py", FileContent(0o100644, b"theirs"))
            edits.write("new/file", FileContent(0o100644, b"theirs"))
            edits.remove(".gitignore")
            os._exit(0)
    """
    script = f"PYTHONPATH=/forkbot/inside.zip {python()} -Bc '{half}'; cat app.py"
    assert await sh(workspace, script) == "theirs"
    await workspace.close()
    if first == "merge":
        await workspace.merge(None, None, label="fork")
        assert (await workspace.snapshot(None)).total.files == 0
    assert await sh(workspace, "git status --short; ls -A") == ".git\n.gitignore\napp.py"


async def test_a_journal_cannot_reach_out_of_the_workspace(workspace):
    script = """
        mkdir .forkbot-edits-a .forkbot-edits-b; ln -s ~ out; touch ~/kept
        echo '["file", "out/kept"]' > .forkbot-edits-a/steps
        echo '["file", "../home/sandbox/kept"]' > .forkbot-edits-b/steps
    """
    await sh(workspace, script)
    await workspace.close()
    assert await sh(workspace, "ls ~") == "kept"
    assert "could not be taken back" in workspace.take_notes()[0]


async def test_a_half_made_folder_is_found_idle(workspace, workspaces):
    await workspace.fill()
    (workspace.folders.root / "ready").unlink()
    assert await workspaces.idle_folders(60) == []
    os.utime(workspace.folders.root, (0, 0))
    assert await workspaces.idle_folders(60) == [("session", "trunk")]


def test_a_rerun_of_setup_stays_due_until_it_has_ended(tmp_path):
    killed, restarted = Reruns(tmp_path, "trunk"), Reruns(tmp_path, "trunk")
    killed.due = True
    killed.begin()
    assert restarted.due
    restarted.begin()
    restarted.end()
    assert not restarted.due
