import os
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import ValidationError

from bot.problem import Problem
from bot.workspace.local import LocalWorkspaces
from bot.workspace.settings import SandboxSettings
from tests.bot.workspace.configured import call, configured
from tests.bot.workspace.fixtures import sh

__all__ = ["configured"]

UNTIL_ENDED = "until test -s /run/start.code; do sleep 0.01; done"


def command_lines_of_descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in children.read_text().split():
                yield Path(f"/proc/{child}/cmdline").read_bytes()
                yield from command_lines_of_descendants(child)


async def test_commands_get_the_variables_and_no_command_line_shows_them(configured):
    workspace = await configured(
        sandbox={"env": {"CI": "1", "KEY": "plain"}}, env={"KEY": "canary 'é'\n--x", "EMPTY": ""}
    )
    assert await sh(workspace, 'echo "$CI ${EMPTY-unset}$KEY"') == "1 canary 'é'\n--x"
    lines = b"".join(command_lines_of_descendants(os.getpid()))
    assert b"--unshare-all" in lines
    assert b"canary" not in lines


async def test_a_value_with_a_nul_is_refused(configured):
    workspace = await configured(env={"KEY": "one\0two"})
    with pytest.raises(Problem, match="'KEY' cannot be set"):
        await workspace.prepare()


@pytest.mark.parametrize(("name", "remedy"), [("PATH", "toolchains"), ("A=B", "letters")])
def test_the_settings_refuse_a_variable_that_would_not_work(name, remedy):
    with pytest.raises(ValidationError, match=remedy):
        SandboxSettings(env={name: "x"})


async def test_a_toolchain_is_read_only_at_its_own_path_and_on_the_path(
    configured, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "zig-1/bin").mkdir(parents=True)
    (tmp_path / "zig-1/bin/zig").write_text("#!/bin/sh\necho $0")
    (tmp_path / "zig-1/bin/zig").chmod(0o755)
    (tmp_path / "zig").symlink_to("zig-1")
    workspace = await configured(sandbox={"toolchains": ["~/zig"]})
    script = f"test ! -w {tmp_path}/zig/bin; test ! -e {tmp_path}/source; zig"
    assert await sh(workspace, script) == f"{tmp_path}/zig/bin/zig"


@pytest.mark.parametrize(
    ("toolchain", "fault"),
    [
        ("~/missing", "is not a folder"),
        pytest.param("/" + "x" * 300, "user can reach", id="stat fails even for root"),
        ("tools", "is a relative path"),
        ("/", "would clash"),
        ("/usr/../etc", "would clash with the sandbox's own /etc"),
        ("/tmp", "would clash"),
        ("~", "would expose"),
        ("~/.ssh", "would expose"),
        ("~/link", "would expose .*data"),
        ("~/settings", r"would expose .*\.env"),
    ],
)
def test_an_unusable_toolchain_is_refused(tmp_path, data_dir, monkeypatch, toolchain, fault):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in (".ssh", "settings", "data/workspaces"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "link").symlink_to(data_dir / "workspaces")
    settings = SandboxSettings(toolchains=[toolchain])
    with pytest.raises(Problem, match=fault):
        LocalWorkspaces(data_dir, [tmp_path / "settings/.env"], sandbox=settings)


async def test_start_runs_first_in_each_sandbox_and_its_services_live_on(configured):
    start = 'echo "$WORD" >> starts; sleep 600 & echo $! > /tmp/pid'
    workspace = await configured(start=start, env={"WORD": "up"})
    script = "kill -0 $(cat /tmp/pid); cat starts"
    assert [await sh(workspace, script), await sh(workspace, script)] == ["up", "up"]
    await workspace.close()
    assert await sh(workspace, script) == "up\nup"
    assert workspace.take_notes() == []


async def test_a_failed_start_is_told_once_and_the_tools_still_work(configured):
    start = 'seq 100; echo "no database for $KEY" >&2; exit 3'
    workspace = await configured(start=start, env={"KEY": "hunter2-" * 500})
    told = workspace.told
    for _ in range(2):
        result = await call(workspace, "bash", command="echo works")
        assert result.ok
        assert result.content == f"works\n\n[{told[0]}]"
        await workspace.close()
    [text] = told
    assert "exit code 3" in text
    assert text.endswith("\n100\nno database for [secret]\n```")
    assert "\n50\n" not in text


@pytest.mark.parametrize(
    ("start", "words"), [("kill 0", "exit code 143"), ("if", "syntax error"), ("\0", "not be run")]
)
async def test_a_start_that_goes_badly_wrong_is_reported(configured, start, words):
    result = await call(await configured(start=start), "bash", command="true")
    assert result.ok
    assert words in result.content


async def test_a_start_in_the_foreground_runs_on_and_a_late_failure_is_told(configured):
    start = "until test -e /tmp/go; do sleep 0.01; done; echo crashed; exit 1"
    workspace = await configured(start=start, start_seconds=0.5)
    told = workspace.told
    result = await call(workspace, "bash", command=f"touch /tmp/go; {UNTIL_ENDED}")
    assert "still running after 0.5 s" in result.content
    assert "crashed" in (await call(workspace, "read", path="app.py")).content
    assert len(told) == 1
