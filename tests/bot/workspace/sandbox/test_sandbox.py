import fcntl
import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import anyio
import pytest

import bot
from bot.problem import Problem
from bot.workspace.api import WORKSPACE
from bot.workspace.local import LocalWorkspaces
from bot.workspace.sandbox import bubblewrap
from bot.workspace.sandbox.backend import Mount, SandboxSpec
from bot.workspace.sandbox.channel import SandboxChannel
from tests.bot.workspace.fixtures import sh, until

HOLD_LOCK = """
mkfifo /tmp/held
setsid flock held sh -c 'echo > /tmp/held; exec sleep 600' &
read < /tmp/held
"""

SERVE = """
import http.server
server = http.server.HTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler)
with open("/tmp/port", "w") as fifo:
    print(server.server_port, file=fifo)
server.serve_forever()
"""


def is_held(data_dir):
    """Whether the process that HOLD_LOCK left behind is alive."""
    with (data_dir / "workspaces/session/trunk/workspace/held").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


async def test_the_clone_is_at_the_pinned_commit_and_can_commit(workspace, workspaces, source):
    pinned = source.git("rev-parse", "HEAD")
    source.commit({"app.py": "later"})
    source.git("branch", "later")
    await workspaces.fetch(source.url, "later")

    await sh(workspace, "echo two >> app.py; git commit -qam Two")
    assert await sh(workspace, "git branch --show-current; git log -1 --format='%an %P'") == (
        f"main\nforkbot {pinned}"
    )


async def test_it_is_an_ordinary_machine(workspace):
    script = """
        touch /tmp/a /var/tmp/a /var/run/a /dev/shm/a ~/a
        echo "$(whoami) $HOME $PWD $(locale charmap)"
        awk 'BEGIN { print "alternatives" }' > /dev/stderr
        python3 -c 'import ssl, sys; print(sys.prefix)'
    """
    assert (await sh(workspace, script)).splitlines() == [
        "sandbox /home/sandbox /workspace UTF-8",
        "alternatives",
        sys.base_prefix,
    ]


async def test_a_server_on_localhost_survives_between_calls(workspace):
    await workspace.write("/tmp/serve.py", SERVE.encode())
    port = await sh(workspace, "mkfifo /tmp/port; python3 /tmp/serve.py & cat /tmp/port")
    get = f"import urllib.request as u; print(u.urlopen('http://localhost:{port}/app.py').read())"
    assert "print('one')" in await sh(workspace, f'python3 -c "{get}"')


async def test_a_server_on_the_host_is_out_of_reach(workspace):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"(: < /dev/tcp/127.0.0.1/{server.getsockname()[1]}) || true"
        assert "Connection refused" in await sh(workspace, script)


async def test_the_bots_environment_is_unreadable(workspace, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "canary")
    seen = await sh(workspace, "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true")
    assert "HOME=/home/sandbox" in seen
    assert "canary" not in seen


async def test_another_branch_is_unreadable(workspace, open_branch, data_dir):
    other = await open_branch("other")
    await sh(other, "echo canary | tee note ~/note /tmp/note")
    await other.folders.save()
    note = data_dir / "workspaces/session/other/workspace/note"
    assert note.read_text() == "canary\n"

    script = f"ln -s {note} link; cat link {note} ../other/workspace/note ~/note /tmp/note || true"
    assert "canary" not in await sh(workspace, script)
    await sh(workspace, f"test ! -e /store; test ! -e {data_dir}")
    with pytest.raises(Problem, match="No such file"):
        await workspace.read("link", max_bytes=100)


async def test_a_hidden_env_file_is_unreadable(open_branch, data_dir, tmp_path):
    (tmp_path / ".env").write_text("canary")
    workspace = await open_branch("trunk", within=LocalWorkspaces(data_dir, [tmp_path / ".env"]))
    assert "canary" not in await sh(workspace, f"cat {tmp_path}/.env || true")


async def test_hidden_paths_are_masked_under_a_mounted_folder(open_branch, data_dir, tmp_path):
    # Parts of Python's library stand in for a .env and a data folder, as tests cannot write there.
    library = Path(os.__file__).parent
    (tmp_path / ".env").symlink_to(library / "this.py")
    hidden = [tmp_path / ".env", library / "wsgiref", library / "wsgiref/util.py", library / "none"]
    workspace = await open_branch("trunk", within=LocalWorkspaces(data_dir, hidden))
    script = f"cd {library}; test -s os.py; cat this.py wsgiref/* 2> /dev/null || true"
    assert await sh(workspace, script) == ""


async def test_a_hidden_file_stays_hidden_when_an_editor_replaces_it(tmp_path):
    shown, env = tmp_path / "shown", tmp_path / "shown/etc/.env"
    (shown / "etc/data").mkdir(parents=True)
    for name in ("etc/.env", "etc/data/log", "etc/public", "new"):
        (shown / name).write_text(f"{name}\n")
    (shown / "etc/link").symlink_to(".env")
    spec = SandboxSpec("tool_server", [Mount(shown / "etc/data", WORKSPACE)], toolchains=[shown])
    launch = partial(bubblewrap.launch, hidden=[env, shown / "etc/data"], watchdogs=None)
    async with SandboxChannel.temporary(launch, spec) as channel:
        (shown / "new").replace(env)
        script = f"cd {shown}/etc; (cat .env link data/* public; touch x && echo x) 2> /dev/null"
        assert (await channel.run(script, 60)).body == b"etc/public\n"


async def test_the_bots_code_and_the_hosts_private_settings_are_absent(workspace):
    paths = [bot.__file__, "/etc/shadow", "/etc/pip.conf", "/etc/npmrc", "/etc/ssl/private"]
    paths += ["/mirror/config"]
    if sys.prefix != sys.base_prefix:
        paths.append(Path(sys.prefix, "pyvenv.cfg"))
    script = f"for path in {' '.join(map(str, paths))}; do test ! -e $path || echo $path; done"
    assert await sh(workspace, script) == ""


async def test_the_system_and_the_mirror_are_read_only(workspace):
    paths = f"/ /usr /etc /forkbot/inside.zip /mirror/objects /mirror/refs {sys.base_prefix}"
    script = f"for path in {paths} /proc/sys/kernel/*; do test ! -w $path || echo $path; done"
    assert await sh(workspace, script) == ""
    assert await sh(workspace, "grep CapEff /proc/self/status") == "CapEff:\t" + "0" * 16


async def test_the_helper_survives_signals(workspace):
    await sh(workspace, "touch /tmp/same; for name in INT TERM STOP KILL; do kill -$name 1; done")
    await sh(workspace, "test -e /tmp/same")


async def test_orphans_are_reaped(workspace):
    orphan = await sh(workspace, "sleep 600 & echo $!")
    await sh(workspace, f"kill {orphan}; while test -e /proc/{orphan}; do sleep 0.01; done")


async def test_a_chatty_background_process_is_never_blocked(workspace, data_dir):
    await sh(workspace, "mkfifo /tmp/go; (read < /tmp/go; head -c 9999999 /dev/zero; touch done) &")
    assert await sh(workspace, "echo > /tmp/go; echo mine") == "mine"
    await until((data_dir / "workspaces/session/trunk/workspace/done").exists)


async def test_closing_ends_every_process_and_keeps_the_files(workspace, data_dir):
    await sh(workspace, f"echo kept > ~/note; {HOLD_LOCK}")
    assert is_held(data_dir)
    await workspace.close()
    await workspace.close()
    assert not is_held(data_dir)
    assert await sh(workspace, "cat ~/note") == "kept"


async def test_a_cancelled_command_ends_every_process(workspace, data_dir):
    with anyio.CancelScope() as scope:
        async for _ in workspace.run(f"{HOLD_LOCK} echo started; sleep 600", 600):
            assert is_held(data_dir)
            scope.cancel()
    assert not is_held(data_dir)
    assert await sh(workspace, "echo again") == "again"


async def test_a_sandbox_that_ends_in_mid_command_says_so(workspace):
    with pytest.raises(Problem, match="The sandbox ended"):
        async for _ in workspace.run("echo started; sleep 600", 600):
            await workspace.close()
    assert await sh(workspace, "echo again") == "again"


async def test_the_sandbox_dies_with_the_bot(source, data_dir):
    script = f"""if True:
        import anyio, pathlib
        from bot.workspace.api import Owner, WorkspaceSpec
        from bot.workspace.local import LocalWorkspaces
        async def main():
            async with LocalWorkspaces(pathlib.Path({str(data_dir)!r})).running() as workspaces:
                start = await workspaces.fetch({source.url!r}, None)
                spec = WorkspaceSpec(Owner("session", "trunk"), "trunk", {source.url!r}, start)
                command = {HOLD_LOCK + "echo started; sleep 600"!r}
                async for _ in workspaces.open(spec).run(command, 600):
                    print(flush=True)
        anyio.run(main)
    """
    root = Path(bot.__file__).parents[1]
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=root, stdout=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            assert is_held(data_dir)
        finally:
            child.kill()
    await until(lambda: not is_held(data_dir))


async def test_calls_at_once_share_one_sandbox(workspace):
    async with anyio.create_task_group() as group:
        for number in range(4):
            group.start_soon(workspace.prepare)
            group.start_soon(sh, workspace, f"echo {number} >> /tmp/calls")
    assert await sh(workspace, "sort /tmp/calls") == "0\n1\n2\n3"


async def test_a_cancelled_start_can_be_tried_again(workspace):
    for seconds in (0, 0.002, 0.01, 0.03, 0.05, 0.07, 0.1):
        with anyio.move_on_after(seconds):
            await workspace.prepare()
    assert await sh(workspace, "git status --short; cat app.py") == "print('one')"


async def test_only_an_unfinished_clone_is_made_again(workspace, open_branch, data_dir):
    await sh(workspace, "mkdir -p half/done; chmod 0 half")
    await workspace.close()
    reopened = await open_branch("trunk")
    assert await sh(reopened, "ls") == "app.py\nhalf"
    await reopened.close()
    (data_dir / "workspaces/session/trunk/ready").unlink()
    assert await sh(reopened, "ls") == "app.py"


async def test_a_stray_chmod_does_not_lock_the_tools_out(workspace):
    await sh(workspace, "chmod 0 /workspace")
    await workspace.close()
    assert await sh(workspace, "ls") == "app.py"
