import random
import shutil
import subprocess
import time

import anyio
import pytest

from bot.problem import Problem
from bot.workspace.api import FileChange, Size
from bot.workspace.diffs import Changes
from tests.bot.workspace.fixtures import Repository, sh


async def snapshot_after(workspace, script="", since=None):
    await sh(workspace, script)
    return await workspace.snapshot(since)


async def diff_after(workspace, script=""):
    snapshot = await snapshot_after(workspace, script)
    return await workspace.diff(None, snapshot.tree)


def paths(diff):
    return [file.path for file in diff.files]


def contents(folder):
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if path.is_symlink():
            found[name] = str(path.readlink())
        elif path.is_file() and ".git" not in name.parts:
            found[name] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


def patched_clone(source, patch):
    clone = source.path.with_name("clone")
    shutil.rmtree(clone, ignore_errors=True)
    source.git("clone", "--quiet", ".", str(clone))
    patch_file = source.path.with_name("changes.patch")
    patch_file.write_bytes(patch)
    try:
        Repository(clone).git("apply", "--allow-empty", "--whitespace=nowarn", str(patch_file))
    except subprocess.CalledProcessError as error:
        pytest.fail(error.stderr)
    return contents(clone)


async def test_sizes_are_against_the_last_snapshot_and_the_start(workspace, source):
    untouched = await snapshot_after(workspace)
    assert (untouched.tree, untouched.total) == (source.git("rev-parse", "HEAD^{tree}"), Size())
    first = await snapshot_after(workspace, "echo two > app.py")
    second = await snapshot_after(workspace, r"seq 3 > new; printf '\0' > blob", first.tree)
    assert first.change == first.total == Size(files=1, added=1, removed=1)
    assert second.change == Size(files=2, added=3, removed=0)
    assert second.total == Size(files=3, added=4, removed=1)

    await workspace.close()
    shutil.rmtree(workspace.folders.root)
    diff = await workspace.diff(first.tree, second.tree)
    assert diff.files == (
        FileChange(path="blob", added=0, removed=0, binary=True),
        FileChange(path="new", added=3, removed=0, binary=False),
    )


async def test_the_state_of_the_agents_repository_makes_no_difference(workspace):
    expected = await diff_after(workspace, "echo two >> app.py; echo new > new")
    for script in [
        "git update-index --assume-unchanged app.py; git add new",
        "git switch -qc other; git commit -qm Two",
        "echo junk | tee .git/index .git/HEAD .git/config",
        "rm .git/index; mkdir -p .git/info; rm -f .git/info/*; mkfifo .git/{index,info/exclude}",
        "rm -rf .git",
    ]:
        assert await diff_after(workspace, script) == expected, script


async def test_ignored_files_count_only_when_they_are_tracked(source, open_branch):
    source.commit({"kept.log": "one\n"})
    source.commit({".gitignore": "build/\n*.log\n"})
    workspace = await open_branch("trunk")
    await snapshot_after(workspace, "echo secret > later")
    script = """
        mkdir -p build deep .git/info; echo two >> kept.log; echo local > deep/.gitignore
        touch build/out new.log forced.log deep/local; git add -f forced.log
        echo later >> .git/info/exclude
    """
    diff = await diff_after(workspace, script)
    assert paths(diff) == ["deep/.gitignore", "forced.log", "kept.log"]


async def test_the_agents_git_settings_are_not_used(workspace):
    script = """
        git config filter.loud.clean 'tr a-z A-Z'; git config diff.noprefix true
        echo '* filter=loud' > .gitattributes; echo quiet > new
    """
    diff = await diff_after(workspace, script)
    assert b"+++ b/new\n@@ -0,0 +1 @@\n+quiet\n" in diff.patch


async def test_nested_repositories_are_ordinary_files_and_odd_ones_do_no_harm(workspace):
    script = """
        git init -q bare; git init -q lib; git init -q lib/inner; mkdir lib/build
        touch lib/a lib/inner/b lib/build/out; git -C lib add a; git -C lib commit -qm A
        echo hidden > locked; chmod 0 locked; mkfifo pipe; rm app.py; mkfifo app.py; touch git~1
    """
    diff = await diff_after(workspace, script)
    assert paths(diff) == ["app.py", "lib/a", "lib/inner/b", "locked"]
    assert diff.left_out == ("git~1",)


async def test_files_that_come_and_go_do_not_fail_a_snapshot(workspace):
    churn = "while :; do for n in $(seq 40); do seq 9000 > tmp$n; done; rm tmp*; done"
    await sh(workspace, f"echo new > new; ({churn}) >/dev/null 2>&1 &")
    for _ in range(3):
        assert "new" in paths(await diff_after(workspace))


async def test_huge_files_are_left_out_and_named(workspace):
    script = "truncate -s 900M app.py dump; echo small > new"
    snapshot = await snapshot_after(workspace, script)
    diff = await workspace.diff(None, snapshot.tree)
    assert snapshot.left_out == diff.left_out == ("app.py", "dump")
    assert paths(diff) == ["new"]
    assert paths(await diff_after(workspace, "echo two > app.py")) == ["app.py", "new"]


async def test_a_long_diff_keeps_its_size_but_not_its_patch(workspace):
    diff = await diff_after(workspace, "touch $(seq 1100); seq 1300000 > long")
    assert (diff.size.files, diff.size.added) == (1101, 1_300_000)
    assert (len(diff.files), diff.patch) == (1000, None)


async def test_what_setup_wrote_is_in_no_diff_and_the_first_mark_wins(workspace, open_branch):
    await sh(workspace, "echo lock > generated")
    await Changes(workspace.folders).mark_start()
    fork = await open_branch("fork")
    await sh(fork, "echo lock > generated; echo two >> app.py")
    await Changes(fork.folders).mark_start()
    assert paths(await diff_after(fork)) == ["app.py"]
    assert (await diff_after(workspace)).patch == b""


async def test_branches_take_snapshots_at_once(open_branch):
    branches = [await open_branch(name) for name in "abc"]
    for branch in branches:
        await sh(branch, f"seq 99 > shared; touch {branch.folders.root.name}")
    found = []

    async def record(branch):
        found.append(paths(await diff_after(branch)))

    async with anyio.create_task_group() as group:
        for branch in [*branches, branches[0]]:
            group.start_soon(record, branch)
    assert sorted(found) == [[name, "shared"] for name in "aabc"]


async def test_a_lost_snapshot_is_a_problem_with_a_remedy(workspace):
    with pytest.raises(Problem, match=r"Could not compare the files: .* Send the thread a message"):
        await workspace.diff(None, "0" * 40)


async def test_git_applies_the_patch_in_a_fresh_clone(source, open_branch):
    lines = "".join(f"line {number}\n" for number in range(30))
    crlf = "a\r\nb\r\n"
    source.commit({"old": lines, "logo": b"\0\1", "gone": "x\n", "dos": crlf, "stray.txt": crlf})
    (source.path / ".gitattributes").write_text("* text=auto\n*.bat eol=crlf\n*.txt text\n")
    (source.path / "run.bat").write_text(crlf)
    source.git("add", ".gitattributes", "run.bat")
    source.git("update-index", "--assume-unchanged", "stray.txt")
    source.git("commit", "--message=Set line ends")
    workspace = await open_branch("trunk")
    assert (await snapshot_after(workspace)).total == Size()
    script = r"""
        mv old renamed; echo more >> renamed; printf '\0\2' > logo; chmod +x app.py
        rm gone; mkdir gone; printf 'no end' > gone/file; ln -s app.py link; touch empty
        printf 'c\r\n' | tee -a dos run.bat
        for name in $'new\nline' $'\xff' ./-rf 'é "\' ':(top)*' 'a b '; do echo y > "$name"; done
    """
    diff = await diff_after(workspace, script)
    assert patched_clone(source, diff.patch) == contents(workspace.folders.root / "workspace")
    assert {"\\xff", "new\nline", "renamed"} < set(paths(diff))
    assert FileChange(path="run.bat", added=1, removed=0, binary=False) in diff.files
    assert b"rename from old\n" in diff.patch


def scramble(folder, chance):
    names = ["a", "b c", "é\t", '"q"']
    texts = [b"", b"\0\xff", b"x\r\ny\r\n", b"x\ny", b"line\n" * 20, b"line\n" * 20 + b"end\n"]
    for _ in range(8):
        *parents, name = chance.choices(names, k=chance.randint(1, 3))
        path = folder
        for parent in parents:
            path /= parent
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
        path /= name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        match chance.choice(["write", "write", "write", "link", "delete"]):
            case "write":
                path.write_bytes(chance.choice(texts))
                path.chmod(chance.choice([0o644, 0o755]))
            case "link":
                path.symlink_to(chance.choice(["app.py", "nowhere"]))


@pytest.mark.parametrize("seed", range(10, 14))
async def test_the_patch_of_random_changes_rebuilds_the_workspace(source, open_branch, seed):
    chance = random.Random(seed)
    scramble(source.path, chance)
    source.commit({})
    workspace = await open_branch("trunk")
    await workspace.prepare()
    folder = workspace.folders.root / "workspace"
    for _ in range(3):
        scramble(folder, chance)
        assert patched_clone(source, (await diff_after(workspace)).patch) == contents(folder)


@pytest.mark.parametrize("replace", ["mv next.ini live.ini", "cp -p next.ini live.ini"])
async def test_a_change_that_keeps_the_size_and_the_time_is_seen(source, open_branch, replace):
    source.commit({"live.ini": "port=1\n", "next.ini": "port=2\n"})
    workspace = await open_branch("trunk")
    await snapshot_after(workspace)
    # Git compares whole seconds, so the snapshot and the change should fall into the same one.
    await anyio.sleep(1 - time.time() % 1)
    await snapshot_after(workspace, "touch -d 2020-01-01 *.ini")
    assert (
        b"-port=1\n+port=2\n" in (await diff_after(workspace, f"{replace}; touch next.ini")).patch
    )
