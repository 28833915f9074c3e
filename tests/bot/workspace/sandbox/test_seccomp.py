"""The system calls that a sandbox refuses. Each is made with arguments that do nothing."""

import platform
import socket
from pathlib import Path

import pytest

from bot.workspace.api import WORKSPACE
from bot.workspace.sandbox import bubblewrap
from bot.workspace.sandbox.backend import Mount, SandboxSpec
from tests.bot.workspace.fixtures import sh
from tests.scenarios.installed import Installed

# The numbers on x86_64, aarch64 and i386, and the error that the sandbox gives.
CALLS = {
    "io_uring_setup": (425, 425, 425, "ENOSYS"),
    "io_uring_enter": (426, 426, 426, "ENOSYS"),
    "io_uring_register": (427, 427, 427, "ENOSYS"),
    "add_key": (248, 217, 286, "ENOSYS"),
    "request_key": (249, 218, 287, "ENOSYS"),
    "keyctl": (250, 219, 288, "ENOSYS"),
    "bpf": (321, 280, 357, "ENOSYS"),
    "userfaultfd": (323, 282, 374, "ENOSYS"),
    "perf_event_open": (298, 241, 336, "ENOSYS"),
    "syslog": (103, 116, 103, "EPERM"),
    "mount": (165, 40, 21, "EPERM"),
    "umount2": (166, 39, 52, "EPERM"),
    "pivot_root": (155, 41, 217, "EPERM"),
    "open_tree": (428, 428, 428, "EPERM"),
    "move_mount": (429, 429, 429, "EPERM"),
    "fsopen": (430, 430, 430, "EPERM"),
    "fsconfig": (431, 431, 431, "EPERM"),
    "fsmount": (432, 432, 432, "EPERM"),
    "fspick": (433, 433, 433, "EPERM"),
    "mount_setattr": (442, 442, 442, "EPERM"),
}
COLUMN = {"x86_64": 0, "aarch64": 1}[platform.machine()]
SOCKET, SOCKETPAIR = (41, 198)[COLUMN], (53, 199)[COLUMN]
ERRORS = [row[-1] for row in CALLS.values()]

CALLER = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int count, char **words) {
    long n[5] = {0};
    for (int i = 1; i < count; i++) n[i - 1] = strtol(words[i], NULL, 0);
    puts(syscall(n[0], n[1], n[2], n[3], n[4], 0L, 0L) < 0 ? strerrorname_np(errno) : "ok");
}
"""

on_x86 = pytest.mark.skipif(COLUMN != 0, reason="needs x86_64")


async def outcomes(workspace, calls, gcc="gcc"):
    """The error of each call, which is a number and up to four arguments, or else "ok"."""
    await workspace.write("/tmp/call.c", CALLER.encode())
    if await sh(workspace, f"{gcc} -o /tmp/call /tmp/call.c 2>/dev/null || echo no"):
        pytest.skip(f"needs `{gcc}`")
    return (await sh(workspace, "\n".join(f"/tmp/call {call}" for call in calls))).split()


async def test_risky_calls_fail_with_errors_that_programs_expect(workspace):
    found = await outcomes(workspace, [row[COLUMN] for row in CALLS.values()])
    assert dict(zip(CALLS, found, strict=True)) == dict(zip(CALLS, ERRORS, strict=True))


async def test_only_unix_ip_and_netlink_sockets_can_be_made(workspace):
    families = range(64)
    found = await outcomes(workspace, [f"{SOCKET} {f} {socket.SOCK_DGRAM}" for f in families])
    made = {family for family in families if found[family] != "EAFNOSUPPORT"}
    assert made | {socket.AF_INET6} == {1, 2, 10, 16}
    assert {found[family] for family in made} == {"ok"}


async def test_a_family_cannot_hide_behind_bits_that_the_kernel_ignores(workspace):
    calls = [f"{call} {1 << 32 | socket.AF_UNIX} 1" for call in (SOCKET, SOCKETPAIR)]
    assert await outcomes(workspace, calls) == ["EAFNOSUPPORT"] * 2


@on_x86
async def test_32_bit_programs_run_under_the_same_rules(workspace):
    getpid, by_socketcall = 20, "102 1"
    calls = [getpid, f"359 {socket.AF_PACKET} 2", by_socketcall, *(r[2] for r in CALLS.values())]
    found = await outcomes(workspace, calls, "gcc -m32")
    assert found == ["ok", "EAFNOSUPPORT", "EAFNOSUPPORT", *ERRORS]


@on_x86
async def test_calls_of_the_x32_abi_fail(workspace):
    getpid, keyctl = 1 << 30 | 39, 1 << 30 | 250
    assert await outcomes(workspace, [getpid, keyctl]) == ["ENOSYS"] * 2


@pytest.mark.parametrize("program", ["tool_server", "worker"])
async def test_every_kind_of_sandbox_has_the_filter(program, tmp_path):
    sandbox = await bubblewrap.launch(
        SandboxSpec(program, [Mount(tmp_path, WORKSPACE)]), hidden=[], watchdogs=None
    )
    try:
        assert filters(sandbox._first_process) == filters("self") + 1
    finally:
        await sandbox.kill()


def filters(process):
    with Path(f"/proc/{process}/status").open() as status:
        return next(int(row.split()[1]) for row in status if row.startswith("Seccomp_filters"))


@pytest.mark.slow
async def test_the_doctor_names_the_package_if_the_library_is_missing(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes.util\n"
        "find = ctypes.util.find_library\n"
        "ctypes.util.find_library = lambda name: None if name == 'seccomp' else find(name)\n"
    )
    bot = Installed(tmp_path)
    bot.configure("")
    bot.env["PYTHONPATH"] = str(tmp_path)
    result = await bot.run("doctor")
    assert result.status == 1
    assert "apt install libseccomp2" in " ".join(result.out.split())
