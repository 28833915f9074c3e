import os
import random
import shutil

import anyio
import pytest

from bot.problem import Problem
from tests.bot.workspace.fixtures import DESCRIBE, Repository, save, sh, stored

MESS = r"""
echo two >> app.py; git commit -qam Two
echo stashed >> app.py; git stash -q
echo staged > staged; git add staged
mkdir -p build/empty read-only; echo ignored > build/out; echo x > read-only/file
chmod 555 read-only
git init -q nested
printf 'a\r\nb' > crlf; touch -d '2001-02-03 04:05:06.789' crlf; chmod 600 crlf
touch empty $'new\nline' $'\xff\xfe' ./-rf 'é "\'; chmod 755 empty
mkfifo -m 640 pipe; ln app.py build/hard-link; touch ' ' '*' .GIT "$(printf 'n%.0s' {1..255})"
ln -s app.py link; ln -s /no/where dangling; ln -s /usr folder-link
seq 1300000 > big; truncate -s 20M sparse
mkdir -p ~/.cache; echo cached > ~/.cache/file
"""


async def test_a_fork_equals_the_checkpoint_while_the_parent_moves_on(workspace, open_branch):
    await sh(workspace, MESS)
    before = await sh(workspace, DESCRIBE)
    checkpoint = await save(workspace)
    assert await sh(workspace, DESCRIBE) == before

    await sh(workspace, "rm -r build ~/.cache; echo parent > app.py; git commit -qam Three")
    assert await save(workspace) != checkpoint
    fork = await open_branch("fork", checkpoint)
    assert await sh(fork, DESCRIBE) == before
    assert await save(fork) == checkpoint

    await sh(fork, "echo fork > app.py; git fsck --no-dangling")
    assert await sh(workspace, "cat app.py") == "parent"


MERGING = """
git switch -qc side; echo side > app.py; git commit -qam Side
git switch -q main; echo main > app.py; git commit -qam Main; git merge side || true
"""

NESTED = """
git init -q unborn; git init -q inner; cd inner; echo a > a; git add a; git commit -qm Inner
echo b >> a
"""


@pytest.mark.parametrize(
    ("work", "check", "expected"),
    [
        ("echo a > new; git add new; echo b > new", "git show :new; cat new", "a\nb"),
        ("echo a > app.py; git stash -q", "git stash pop -q; cat app.py", "a"),
        (MERGING, "git status -s; git merge --abort; cat app.py", "UU app.py\nmain"),
        (NESTED, "cd inner; git log --format=%s; git status -s", "Inner\n M a"),
        ("echo junk | tee .git/index .git/HEAD; rm -r .git/refs", "cat .git/index", "junk"),
        ("rm -rf .git; ln -s /store .git", "readlink .git", "/store"),
        ("echo a > one; ln one two", "echo b > one; cat two", "b"),
    ],
    ids=["staged", "stash", "merge", "nested", "wrecked", "replaced", "hard link"],
)
async def test_work_in_any_state_goes_on_in_a_fork(workspace, open_branch, work, check, expected):
    await sh(workspace, work)
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, DESCRIBE) == await sh(workspace, DESCRIBE)
    assert await sh(fork, check) == expected


async def test_each_small_change_reaches_the_next_checkpoint(workspace, open_branch):
    changes = [
        "mkdir -p a/b/c; echo one > a/b/c/file",
        "echo two > a/b/c/file",
        "chmod 600 a/b/c/file",
        "touch -r a/b /tmp/time; mv a/b/c a/b/d; touch -r /tmp/time a/b",
        "ln a/b/d/file z",
        "mv a y; touch a",
        "rm z; rm -r y/b/d; ln -s nowhere y/b/d",
    ]
    for number, change in enumerate(changes):
        await sh(workspace, f"{change}; sleep 0.02")
        fork = await open_branch(f"fork{number}", await save(workspace))
        assert await sh(fork, DESCRIBE) == await sh(workspace, DESCRIBE), change
        workspace = fork if number % 2 else workspace


async def test_files_that_git_converts_come_back_as_checked_out(open_branch, source):
    rules = "*.bat eol=crlf\n*.c ident\n*.txt text=auto\n"
    source.commit({".gitattributes": rules, "a.bat": "a\n", "a.c": "$Id$\n", "a.txt": "a\n"})
    workspace = await open_branch("trunk")
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, DESCRIBE) == await sh(workspace, DESCRIBE)
    assert await sh(fork, "wc -c < a.bat") == "3"


async def test_checkpoints_outlive_a_forced_push(open_branch, source, workspaces, data_dir):
    source.commit({"app.py": "doomed\n"})
    workspace = await open_branch("trunk")
    before = await save(workspace)
    source.git("checkout", "--orphan", "other")
    rewritten = source.commit({"app.py": "rewritten\n"})
    source.git("branch", "-M", "main")
    source.git("reflog", "expire", "--expire=now", "--all")
    source.git("gc", "--prune=now")
    assert (await workspaces.fetch(source.url, None)).commit == rewritten

    fork = await open_branch("fork", before)
    await sh(fork, "git fsck --no-dangling; echo more >> app.py; git commit -qam More")
    again = await open_branch("again", await save(fork))
    assert await sh(again, "git rev-list --count HEAD; cat app.py") == "3\ndoomed\nmore"


async def test_a_fork_needs_neither_the_parents_sandbox_nor_its_folders(
    workspace, open_branch, data_dir
):
    await sh(workspace, "echo kept > note")
    await workspace.close()
    checkpoint = await save(workspace)
    shutil.rmtree(data_dir / "workspaces")
    assert await sh(await open_branch("fork", checkpoint), "cat note") == "kept"


async def test_a_branch_that_never_ran_has_nothing_to_save(workspace):
    assert await workspace.folders.save() is None
    assert not workspace.folders.root.exists()


async def test_files_and_folders_without_permissions_are_kept(workspace, open_branch):
    await sh(workspace, "mkdir shut; echo inside > shut/file; chmod 0 shut/file shut")
    fork = await open_branch("fork", await save(workspace))
    script = "for path in shut shut/file; do stat -c %a $path; chmod 700 $path; done; cat shut/file"
    assert await sh(fork, script) == "0\n0\ninside"


async def test_a_path_too_long_to_name_is_kept(workspace, open_branch):
    name = "d" * 200
    await sh(workspace, f"for _ in $(seq 25); do mkdir {name}; cd {name}; done; echo deep > file")
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, "find -name file -printf %s") == "5"


async def test_a_fifo_comes_back_and_a_socket_does_not(workspace, open_branch):
    bind = "import socket; socket.socket(socket.AF_UNIX).bind('socket')"
    await sh(workspace, f'mkfifo fifo; python3 -c "{bind}"')
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, "ls -F") == "app.py\nfifo|"


async def test_files_that_come_and_go_do_not_fail_a_checkpoint(workspace, open_branch):
    churn = "mkdir a; touch a/{1..200}; rm -r a; ln -s /usr a; rm a; mkfifo a; rm a"
    await sh(workspace, f"while true; do {churn}; done &")
    checkpoints = [await save(workspace) for _ in range(4)]
    await workspace.close()
    assert await sh(await open_branch("fork", checkpoints[-1]), "cat app.py") == "print('one')"


async def test_an_edit_that_keeps_size_and_time_is_noticed(workspace, open_branch):
    await sh(workspace, "echo one > note; touch -r app.py note")
    assert await save(workspace) == await save(workspace)
    await sh(workspace, "echo two > note; touch -r app.py note")
    assert await sh(await open_branch("fork", await save(workspace)), "cat note") == "two"


async def test_a_file_that_keeps_growing_is_saved_up_to_some_point(workspace, open_branch):
    await sh(workspace, "echo line > log; while true; do echo line >> log; done &")
    checkpoint = await save(workspace)
    await workspace.close()
    assert await sh(await open_branch("fork", checkpoint), "head -1 log") == "line"


@pytest.mark.parametrize("loss", ["cache", "store"])
async def test_a_damaged_cache_or_an_emptied_store_costs_only_time(workspace, open_branch, loss):
    await sh(workspace, "echo kept > note; sleep 0.02")
    await save(workspace)
    if loss == "cache":
        os.truncate(workspace.folders.root / "cache/records", 100)
    else:
        shutil.rmtree(workspace.folders.store)
        workspace.folders.store.mkdir()
    assert await sh(await open_branch("fork", await save(workspace)), "cat note") == "kept"


async def test_only_new_content_takes_room(open_branch, source, data_dir):
    source.commit({"asset": random.Random(0).randbytes(1_000_000)})
    workspace = await open_branch("trunk")
    await save(workspace)
    assert stored(data_dir) < 100_000

    await sh(workspace, "head -c 1000000 /dev/urandom > built")
    await save(workspace)
    await sh(workspace, "cp built copy; echo two >> app.py")
    await save(workspace)
    assert 1_000_000 < stored(data_dir) < 1_100_000


async def test_a_restored_clone_trusts_its_index(workspace, open_branch):
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, "git diff-files --name-only") == ""
    assert (await sh(fork, "git add --all; git count-objects")).startswith("0 objects")


async def test_branches_of_a_session_save_at_once(open_branch, data_dir):
    saved = {}

    async def work(name):
        branch = await open_branch(name)
        await sh(branch, f"echo {name} > note")
        saved[name] = await save(branch)

    async with anyio.create_task_group() as group:
        for name in ("a", "b", "c"):
            group.start_soon(work, name)

    store = Repository(data_dir / "checkpoints/session.git")
    pinned = set(store.git("rev-parse", "--glob=refs/checkpoints").split())
    assert pinned == {*saved.values(), (await open_branch("start")).setup.checkpoint()}
    for name, checkpoint in saved.items():
        assert await sh(await open_branch(f"fork-{name}", checkpoint), "cat note") == name


async def test_a_cancelled_checkpoint_does_not_spoil_the_next(workspace, open_branch, data_dir):
    await sh(workspace, "seq 300000 > numbers")
    for seconds in (0.01, 0.04, 0.06, 0.08):
        with anyio.move_on_after(seconds):
            await save(workspace)
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, "tail -1 numbers") == "300000"
    assert not list(data_dir.glob("checkpoints/*/objects/pack/tmp_*"))


async def test_the_keeper_ignores_programs_and_settings_in_the_home_folder(workspace, open_branch):
    script = r"""
        mkdir -p ~/.local/bin; printf '#!/bin/sh\nexit 1' > ~/.local/bin/git
        chmod +x ~/.local/bin/git; echo '[broken' | tee ~/.gitconfig .git/config
    """
    await sh(workspace, script)
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, "cat ~/.gitconfig") == "[broken"


async def test_a_missing_checkpoint_is_a_problem_and_nothing_runs(open_branch):
    fork = await open_branch("fork", "f" * 40)
    with pytest.raises(Problem, match="Could not restore the checkpoint"):
        await sh(fork, "true")


@pytest.mark.parametrize("damage", ["", "[broken"])
@pytest.mark.parametrize("name", ["config", "HEAD", "objects/info/alternates"])
async def test_a_store_whose_own_files_are_damaged_is_repaired(
    workspace, open_branch, data_dir, name, damage
):
    file = data_dir / "checkpoints/session.git" / name
    await sh(workspace, "echo 1 > one")
    checkpoint = await save(workspace)
    file.write_text(damage)
    assert await sh(await open_branch("fork", checkpoint), "cat one app.py") == "1\nprint('one')"
    file.write_text(damage)
    await sh(workspace, "echo 2 > one")
    assert await sh(await open_branch("second", await save(workspace)), "cat one") == "2"


async def test_a_store_that_has_lost_content_is_a_problem(workspace, open_branch, data_dir):
    checkpoint = await save(workspace)
    for pack in data_dir.glob("checkpoints/session.git/objects/pack/*"):
        pack.unlink()
    with pytest.raises(Problem, match=r"Could not restore the checkpoint .*lacks a part"):
        await sh(await open_branch("fork", checkpoint), "true")
