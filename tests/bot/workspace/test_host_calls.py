import json

import anyio
import pytest

from bot.problem import Problem
from bot.workspace.api import Fetch, Propose, Send, SetupCommand
from tests.bot.workspace.fixtures import refreshing, save, sh, until
from tests.bot.workspace.upstream import propose

RAW = """
import socket, sys
bot = socket.socket(socket.AF_UNIX)
bot.connect("\\0forkbot")
bot.sendall(sys.stdin.buffer.read())
bot.shutdown(socket.SHUT_WR)
print(bot.recv(9999).decode())
"""


@pytest.fixture
def calls():
    return []


@pytest.fixture
async def attended(open_branch, calls):
    async def attend(call):
        calls.append(call)
        match call:
            case Propose(title="no"):
                raise Problem("Not today.")
            case Propose(title="slow"):
                try:
                    await anyio.sleep_forever()
                finally:
                    calls.append("cancelled")
        return getattr(call, "name", "Asked.")

    return await open_branch("trunk", attend=attend)


@pytest.fixture
async def current(open_branch, workspaces, source):
    return await open_branch("trunk", attend=refreshing(workspaces, source.url))


async def test_host_calls_reach_the_bot_and_answers_come_back(attended, calls):
    script = r"""
        cd /tmp; head -c 8M /dev/zero > $'big\n\xff.png'; forkbot send /tmp/big*
        forkbot propose-pr; forkbot propose-pr Title $'Two\nlines'
        forkbot propose-pr --body Why --title What
        forkbot propose-pr no || echo "code $?"
    """
    assert (await sh(attended, script)).splitlines() == [
        "big_�.png",
        *["Asked."] * 3,
        "forkbot: Not today.",
        "code 1",
    ]
    assert calls[:4] == [
        Send("big_�.png", bytes(8 << 20)),
        Propose("", ""),
        Propose("Title", "Two\nlines"),
        Propose("What", "Why"),
    ]
    assert "origin/pr/NUMBER" in await sh(attended, "forkbot --help")


async def test_bad_host_calls_are_explained_and_never_passed_on(attended, calls):
    await sh(attended, "touch empty; mkfifo fifo; truncate -s 8388609 big")
    await attended.write("/tmp/raw.py", RAW.encode())
    cut_short = json.dumps({"type": "send", "name": "a", "size": 9})
    for command, reason in {
        "forkbot send empty": "It is empty",
        "forkbot send fifo": "not a regular file",
        "forkbot send big": "over 8 MB",
        "forkbot send absent": "No such file",
        "forkbot fetch 0": "greater than 0",
        "forkbot propose-pr Fix the bug": "each in quotes",
        f"forkbot propose-pr {'x' * 257}": "at most 256 characters",
        "echo nonsense | python3 /tmp/raw.py": "1That is not a valid request",
        f"printf '%s\\npart' '{cut_short}' | python3 /tmp/raw.py": "1Only a part",
    }.items():
        assert reason in await sh(attended, f"{command} || true")
    assert calls == []


async def test_many_host_calls_at_once_each_get_their_own_answer(open_branch):
    arrived = []

    async def attend(call):
        arrived.append(call)
        await until(lambda: len(arrived) >= 8)
        return call.data.decode()

    workspace = await open_branch("trunk", attend=attend)
    script = "for n in {0..9}; do printf $n > $n; forkbot send $n > $n.out & done; wait; cat *.out"
    assert (await sh(workspace, script)).split() == list("0123456789")


async def test_a_slow_host_call_yields_to_the_end_of_its_command_and_to_a_stop(attended, calls):
    async def end_command():
        await until(lambda: calls)
        (attended.folders.root / "workspace/go").touch()

    async with anyio.create_task_group() as group:
        group.start_soon(end_command)
        await sh(attended, "forkbot propose-pr slow 2> late & until [ -e go ]; do sleep .01; done")
    assert calls.pop() == "cancelled"
    late = await sh(attended, "until [ -s late ]; do sleep .01; done; cat late")
    assert "ended before the bot answered" in late

    reports = [report async for report in attended.run("forkbot propose-pr slow", 0.7)]
    assert (reports[-1].type, reports[-1].code) == ("finished", None)
    assert await sh(attended, "forkbot propose-pr") == "Asked."

    calls.clear()
    async with anyio.create_task_group() as group:
        group.start_soon(sh, attended, "forkbot propose-pr slow")
        await until(lambda: calls)
        group.cancel_scope.cancel()
    assert (calls[-1], attended.running) == ("cancelled", False)


async def test_outside_a_tool_call_nobody_listens_but_git_still_fetches(thread):
    both = "forkbot propose-pr 2>> ~/said; git fetch 2>> ~/said"
    workspace = await thread(SetupCommand(both), start=both)
    later = f"(until [ -e go ]; do sleep .01; done; set +e; {both}; touch over) &"
    await sh(workspace, later)
    (workspace.folders.root / "workspace/go").touch()
    await until((workspace.folders.root / "workspace/over").exists)

    said = (await sh(workspace, "cat ~/said")).splitlines()
    assert ["listens only while a tool call runs" in line for line in said] == [True] * 6
    assert "Fetching from the mirror as it is" in said[1]
    assert workspace.told == []


async def test_a_pull_rebases_onto_the_newest_commit_and_forks_keep_it(
    current, open_branch, workspaces, source
):
    await sh(current, "echo mine > mine; git add .; git commit -qm Mine")
    newest = source.commit({"theirs": "theirs\n"})
    assert await sh(current, "git pull -q --rebase; git rev-parse HEAD~") == newest
    assert "forkbot" not in await sh(current, "cat .git/config")

    fork = await open_branch("fork", await save(current), attend=refreshing(workspaces, source.url))
    assert await sh(fork, "git fsck --no-dangling; cat mine theirs") == "mine\ntheirs"
    assert (await current.snapshot(None)).total.files == 1
    newest = source.commit({})
    script = "git -c protocol.version=0 fetch -q; git rev-parse origin/main"
    assert await sh(fork, script) == newest


async def test_a_pull_request_is_fetched_by_either_command(current, source):
    first, second = propose(source, 12, {"a": "a"}), propose(source, 13, {"b": "b"})
    assert await sh(current, "git fetch -q origin pull/12/head; git rev-parse FETCH_HEAD") == first
    assert (await sh(current, "forkbot fetch 13")).endswith("Pull request 13 is origin/pr/13.")
    assert await sh(current, "git rev-parse origin/pr/13") == second
    said = await sh(current, "! git fetch origin pull/14/head")
    assert "the mirror could not be refreshed" in said
    assert "has no pull request 14" in said


async def test_only_the_clone_is_refused_a_push_or_asks_for_a_fetch(attended, calls):
    assert "forkbot propose-pr" in await sh(attended, "git switch -qc fix; ! git push")
    script = """
        git init -q --bare /tmp/other; git clone -q . nested; cd nested
        git remote set-url origin /tmp/other; git push -q origin HEAD; git fetch -q
    """
    await sh(attended, script)
    assert calls == []
    await sh(attended, "git worktree add -q /tmp/second; git -C /tmp/second fetch")
    assert calls == [Fetch()]
