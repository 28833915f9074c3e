import shutil

import pytest

from bot.problem import Problem
from bot.workspace.remedies import remedy


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves only bwrap and git on the PATH. Returns a function that replaces or removes one."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("bwrap", "git"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))

    def install(name, script):
        (folder / name).unlink()
        if script:
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

    return install


async def test_this_host_passes_the_check(workspaces):
    async with workspaces.running():
        await workspaces.check()


@pytest.mark.parametrize(
    ("program", "script", "advice"),
    [
        ("bwrap", None, "apt install bubblewrap"),
        ("git", None, "apt install git"),
        ("bwrap", "echo bubblewrap 0.6.1", "bubblewrap 0.6 is too old.* 0.8 or later"),
        ("git", "echo git version 2.9.5", "git 2.9 is too old"),
        ("bwrap", "echo 'bwrap: No room' >&2; exit 1", r"cannot start \(bwrap: No room\)"),
    ],
)
async def test_the_check_says_what_to_mend(workspaces, install, program, script, advice):
    install(program, script)
    with pytest.raises(Problem, match=advice):
        await workspaces.check()


async def test_without_a_sandbox_nothing_runs(workspace, install):
    install("bwrap", "echo 'bwrap: Unknown option --disable-userns' >&2; exit 1")
    with pytest.raises(Problem, match=r"Install bubblewrap 0\.8"):
        await workspace.write("note", b"")


@pytest.mark.parametrize(
    ("path", "content", "advice"),
    [
        (".dockerenv", "", "seccomp=unconfined"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser -r"),
        ("proc/self/cgroup", "0::/system.slice/bot.service\n", "Compare bot.service with"),
        ("proc/self/cgroup", "0::/user.slice/terminal.service\n", "create user namespaces"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0\n", "unprivileged_userns_clone=1"),
        ("proc/sys/user/max_user_namespaces", "0\n", "max_user_namespaces=15000"),
        ("proc/sys/user/max_user_namespaces", "9\n", "create user namespaces"),
    ],
)
def test_the_remedy_fits_the_host(tmp_path, path, content, advice):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(content)
    assert advice in remedy("bwrap: setting up uid map: Permission denied", tmp_path)
