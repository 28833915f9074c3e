"""Every runaway here is small and stops by itself, should its limit fail."""

import os
import re
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from bot.problem import Problem
from bot.tasks import BackgroundTasks
from bot.telemetry import log_context, log_ids
from bot.workspace.api import Owner, SetupCommand, WorkspaceSpec
from bot.workspace.local import LocalWorkspaces
from bot.workspace.sandbox import usage, watchdog
from bot.workspace.sandbox.usage import DiskUsageTracker, ProcessScanner
from bot.workspace.settings import SandboxSettings
from tests.bot.workspace.configured import call
from tests.bot.workspace.fixtures import save, sh, stored, until

HOLD = "python3 -Sc 'import os, mmap, threading, time\n{}\ntime.sleep(20)'"
TREE = "grow() { if (($1)); then grow $(($1 - 1)) & grow $(($1 - 1)) & fi; sleep 20; }; grow 5"
MEMORY = "more than 48 MB of memory, the limit `sandbox.memory_mb`"
PROCESSES = "more than 32 processes and threads, the limit `sandbox.processes`"
DISK = "took more than 8 MB, the limit `sandbox.disk_mb`"
OUTPUT = "printed more than 1 MB, the limit `sandbox.output_mb`"
RUNAWAYS = {
    "a tree": (TREE, PROCESSES),
    "threads": (
        HOLD.format("for _ in range(36): threading.Timer(20, int).start()"),
        PROCESSES,
    ),
    "many small heaps": (HOLD.format('os.fork(); os.fork(); x = b"x" * (16 << 20)'), MEMORY),
    "tmpfs": ("head -c 7M /dev/zero | tee /{tmp,dev/shm}/{a,b,c} > /run/a; sleep 20", MEMORY),
    "files in memory": (
        HOLD.format('for _ in range(8): os.write(os.memfd_create(""), bytes(7 << 20))'),
        MEMORY,
    ),
    "a deleted file": (
        "exec 3> a 4> b; rm a b; head -c 5M /dev/zero >&3; head -c 5M /dev/zero >&4; sleep 20",
        DISK,
    ),
    "hidden files": (
        "mkdir ~/a; head -c 5M /dev/zero | tee ~/a/a > b; chmod 0 ~/a; sleep 20",
        DISK,
    ),
}


@pytest.fixture
def limited(data_dir, source, open_workspace):
    numbers = count()

    async def limited(origin=None, **config):
        settings = SandboxSettings(memory_mb=48, processes=32, disk_mb=8, output_mb=1)
        workspaces = LocalWorkspaces(data_dir, sandbox=settings)
        start, name = await workspaces.fetch(source.url, None), f"branch-{next(numbers)}"
        return await open_workspace(
            workspaces, "session", name, source.url, start, origin, **config
        )

    return limited


async def bash(workspace, command):
    return (await call(workspace, "bash", command=command)).content


@pytest.mark.parametrize("runaway", RUNAWAYS)
async def test_a_runaway_ends_its_own_sandbox_and_names_the_limit(limited, runaway):
    script, limit = RUNAWAYS[runaway]
    workspace = await limited()
    assert (await bash(workspace, script)).count(limit) == 1
    assert [limit in text for text in workspace.told] == [True]
    assert await bash(workspace, "ls /tmp; set /proc/[0-9]*; echo $#") == "2\n"


async def test_a_runaway_in_the_background_spares_others_and_is_told_with_the_next_call(limited):
    workspace, other = await limited(), await limited()
    await sh(other, "touch /tmp/same")
    await sh(workspace, f"mkfifo go; (read < go; {TREE}) &> /dev/null &")
    await anyio.Path(workspace.folders.root / "workspace/go").write_text("\n")
    await until(lambda: workspace.told)
    assert await bash(workspace, "echo again") == (
        f"again\n\n[The sandbox was stopped, with its background processes: it ran {PROCESSES}.]"
    )
    assert (await bash(other, "ls /tmp"), other.told) == ("same\n", [])


async def test_shared_pages_and_address_space_are_not_held_against_it(limited):
    script = """if True:
        import mmap, os, time
        reserved, shared = mmap.mmap(-1, 1 << 44, mmap.MAP_PRIVATE, 0), b"x" * (16 << 20)
        os.fork(); os.fork(); time.sleep(0.8)
    """
    workspace = await limited()
    assert await bash(workspace, f"python3 -Sc '{script}'; echo $?") == "0\n"


async def test_children_that_are_being_spawned_do_not_multiply_the_heap(limited):
    script = """if True:
        import ctypes, os, threading, time
        libc, actions, heap = ctypes.CDLL(None), ctypes.create_string_buffer(256), b"x" * (24 << 20)
        os.mkfifo("gate")
        libc.posix_spawn_file_actions_addopen(actions, 0, b"gate", os.O_RDONLY, 0)
        spawn = (None, b"/bin/true", actions, None, (ctypes.c_char_p * 2)(b"true"), None)
        for _ in range(3): threading.Thread(target=libc.posix_spawn, args=spawn).start()
        count = lambda: sum(map(str.isdecimal, os.listdir("/proc")))
        while count() < 5: time.sleep(0.05)
        time.sleep(1.2)
        print(count() >= 5)
        os.open("gate", os.O_RDWR)
    """
    assert await bash(await limited(), f"python3 -Sc '{script}'") == "True\n"


async def test_threads_that_run_commands_are_not_stopped_below_the_limit(limited):
    script = """if True:
        import subprocess, threading, time
        heap, end = b"x" * (24 << 20), time.time() + 2
        def work():
            while time.time() < end: subprocess.run(["sh", "-c", "for i in $(seq 999); do :; done"])
        for _ in range(6): threading.Thread(target=work).start()
    """
    assert await bash(await limited(), f"python3 -Sc '{script}'; echo $?") == "0\n"


async def test_one_look_past_the_memory_limit_stops_nothing(limited, monkeypatch):
    readings = [1 << 30, 0, 1 << 30, 0]
    monkeypatch.setattr(watchdog, "QUIET_SECONDS", watchdog.BUSY_SECONDS)
    monkeypatch.setattr(ProcessScanner, "scratch", lambda scanner: 1 << 30)
    monkeypatch.setattr(watchdog, "memory_used", lambda *_: readings.pop(0) if readings else 0)
    workspace = await limited()
    await sh(workspace, "true")
    await until(lambda: not readings or workspace.told)
    assert workspace.told == []


async def test_a_slow_measurement_earns_a_rest(limited, monkeypatch):
    starts = []

    async def measure(space, nameless):
        starts.append(anyio.current_time())
        await anyio.sleep(0.2)

    monkeypatch.setattr(DiskUsageTracker, "is_in_doubt", True)
    monkeypatch.setattr(DiskUsageTracker, "measure", measure)
    workspace = await limited()
    while len(starts) < 2:
        await sh(workspace, "sleep 0.1")
    assert starts[1] - starts[0] > 0.95


async def test_a_stop_is_not_logged_under_the_run_that_started_the_sandbox(limited, monkeypatch):
    subjects = []
    monkeypatch.setattr(watchdog.log, "warning", lambda *_: subjects.append(log_ids.get()))
    workspace = await limited()
    with log_context(session="session", run="first"):
        await sh(workspace, "true")
        assert log_ids.get()["run"] == "first"
    await bash(workspace, TREE)
    assert subjects == [{"session": "session"}]


@pytest.mark.parametrize(("disk", "limit"), [(20, 5), (500, 20), (0, 20)])
def test_the_disk_limit_defaults_to_a_share_of_the_disk(tmp_path, monkeypatch, disk, limit):
    assert usage.disk_size(tmp_path / "not/yet") == usage.disk_size(tmp_path)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_blocks=disk, f_frsize=1 << 30))
    assert SandboxSettings().limits(tmp_path).disk == limit << 30
    assert SandboxSettings(disk_mb=30_720).limits(tmp_path).disk == 30 << 30


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/a/b", "a/b/memory.max"),
        ("0::/a/b", "a/memory.max"),
        ("0::/", "memory.max"),
        ("4:memory:/a/b", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_defaults_to_less_in_a_cgroup(tmp_path, monkeypatch, membership, file):
    monkeypatch.setattr(usage, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(usage, "_CGROUPS", tmp_path)
    of_the_host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
    assert SandboxSettings().limits(tmp_path).memory == of_the_host
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    for ceiling, limit in [("max", of_the_host), (1 << 62, of_the_host), (400 << 20, 300 << 20)]:
        (tmp_path / file).write_text(f"{ceiling}\n")
        assert SandboxSettings().limits(tmp_path).memory == limit


async def test_the_kernel_prefers_the_bot(limited):
    script = "nice; cat /proc/self/oom_score_adj; ulimit -Hf; ulimit -Hu; ulimit -v"
    niceness = str(min(os.nice(0) + 10, 19))
    assert (await sh(await limited(), script)).split() == [
        niceness,
        "1000",
        "8192",
        "40",
        "unlimited",
    ]


async def test_endless_output_ends_the_command_but_not_the_sandbox(limited):
    workspace = await limited()
    result = await bash(workspace, "touch /tmp/same; trap '' PIPE; yes | head -c 99M; sleep 20")
    assert result.endswith(f"[Exit code 137.]\n\n[A command was stopped: it {OUTPUT}.]")
    assert workspace.told == [f"A command was stopped: it {OUTPUT}."]
    assert await bash(workspace, "ls /tmp") == "same\n"


async def test_endless_output_in_the_background_ends_the_writer(limited):
    workspace = await limited()
    await sh(workspace, "mkfifo go code; (set +e; read < go; timeout 20 yes; echo $? > code) &")
    assert await bash(workspace, "echo > go; cat code") == (
        f"141\n\n[A background process lost its output: it {OUTPUT}.]"
    )


async def test_a_huge_file_stops_at_the_limit_and_is_in_no_checkpoint(limited, data_dir):
    workspace = await limited()
    await sh(workspace, "echo kept > new")
    result = await bash(workspace, "head -c 50M /dev/urandom > huge")
    assert "8 MB, the limit `sandbox.disk_mb`" in result
    assert (workspace.folders.root / "workspace/huge").stat().st_size == 8 << 20
    kept = await workspace.folders.save()
    assert kept.left_out == ("huge",)
    assert await workspace.folders.save() == kept
    assert stored(data_dir) < 100_000
    assert await sh(await limited(kept.files), "ls; cat new") == "app.py\nnew\nkept"


async def test_past_the_disk_limit_files_can_be_deleted_but_not_added(limited, data_dir):
    fill = "mkdir {0}; head -c 10M /dev/urandom | split -b 100K - {0}/; sleep 20"
    workspace = await limited()
    assert DISK in await bash(workspace, fill.format("a"))
    await save(workspace)
    assert stored(data_dir) < 1 << 20
    assert await bash(workspace, "head -c 2M /dev/zero > /dev/null; sleep 0.8; echo on") == "on\n"
    assert DISK in await bash(workspace, fill.format("b"))
    await sh(workspace, "rm -r a b; head -c 2M /dev/urandom > wanted")
    await until(lambda: not (workspace.folders.root / "cache/overfull").exists())
    assert (await workspace.folders.save()).left_out == ()


async def test_a_runaway_start_leaves_the_tools_working(limited):
    workspace = await limited(start=TREE)
    result = await bash(workspace, "echo works")
    assert result.startswith("works") and PROCESSES in result and "without its services" in result
    assert PROCESSES in workspace.told[0]


@pytest.mark.parametrize(
    ("command", "limit"), [(TREE, PROCESSES), ("yes | head -c 99M", OUTPUT)], ids=["tree", "yes"]
)
async def test_a_runaway_setup_fails_with_the_limit(limited, command, limit):
    workspace = await limited(setup=SetupCommand(command))
    assert limit in await bash(workspace, "true")
    assert [limit in text for text in workspace.told] == [True]


async def test_a_sandbox_with_nothing_running_is_left_alone(limited, monkeypatch):
    looks, ids = [], ProcessScanner.ids
    monkeypatch.setattr(ProcessScanner, "ids", lambda scanner: looks.append(1) or ids(scanner))
    await sh(await limited(), "true")
    await until(lambda: looks)
    await anyio.sleep(1.5)
    assert len(looks) <= 3


async def test_quiet_sandboxes_are_looked_at_when_the_host_loses_much(tmp_path, monkeypatch):
    readings = [[0, 900 << 20, 0], [0, 600 << 20, 0], [0, 400 << 20, 0], [0, 300 << 20, 0]]
    assert len(watchdog._spare(tmp_path)) == 3
    monkeypatch.setattr(watchdog, "_spare", lambda path: readings.pop(0))
    monkeypatch.setattr(watchdog, "_HOST_SECONDS", 0.05)
    tasks = BackgroundTasks()
    monitor = watchdog.HostMonitor(tasks)
    async with tasks.running():
        for left in (2, 0):
            with anyio.move_on_after(20) as scope, monitor.cancelling_on_alarm(scope, tmp_path):
                await anyio.sleep_forever()
            assert len(readings) == left


def test_a_writer_is_stopped_before_the_hosts_disk_is_full(source, data_dir):
    data_dir.mkdir()
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(64 << 20), "--tmpfs", data_dir]
    program = [
        sys.executable,
        "-m",
        "tests.bot.workspace.sandbox.test_limits",
        source.url,
        data_dir,
    ]
    root = Path(__file__).parents[4]
    result = subprocess.run([*small_disk, *program], cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


async def fill_the_disk(url, disk):
    async with LocalWorkspaces(
        Path(disk), sandbox=SandboxSettings(disk_mb=16)
    ).running() as workspaces:
        start = await workspaces.fetch(url, None)
        specs = (WorkspaceSpec(Owner("session", name), name, url, start) for name in "ab")
        await write_until_stopped(*map(workspaces.open, specs), disk)


async def write_until_stopped(writer, new, disk):
    await writer.prepare()
    Path(disk, "ballast").write_bytes(bytes(56 << 20))
    script = "while head -c 100K /dev/urandom >> log; do sleep 0.1; done"
    assert "`sandbox.keep_free_mb`" in await bash(writer, script)
    assert (await writer.folders.save()).left_out == ("log",)
    assert os.statvfs(disk).f_bavail > 0
    (writer.folders.root / "workspace/more").write_bytes(os.urandom(1 << 20))
    assert (await writer.folders.save()).left_out == ("log", "more")
    with pytest.raises(Problem, match=re.escape("less room than `sandbox.keep_free_mb`")):
        await new.prepare()
    await sh(writer, "rm log more")
    assert await sh(new, "ls") == "app.py"


if __name__ == "__main__":
    anyio.run(fill_the_disk, *sys.argv[1:])
