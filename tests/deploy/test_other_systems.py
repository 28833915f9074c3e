import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from adapters.cli.entry import require_linux

ROOT = Path(__file__).parents[2]
STEPS = (ROOT / "adapters/cli/needs_linux.txt").read_text().rstrip()


@pytest.mark.parametrize(("uname", "variables"), [("Darwin", {}), ("", {"OS": "Windows_NT"})])
def test_make_run_prints_the_steps_and_installs_nothing(tmp_path, uname, variables):
    (tmp_path / "adapters/cli").mkdir(parents=True)
    for name in ("Makefile", "adapters/cli/needs_linux.txt"):
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "uname").write_text(f"#!/bin/sh\necho {uname}\n")
    (tmp_path / "uname").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **variables}
    made = subprocess.run(["make", "run"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert made.returncode and STEPS in made.stdout + made.stderr
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_the_command_gives_the_same_steps(monkeypatch, platform):
    require_linux()
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stopped:
        patch.setattr(sys, "platform", platform)
        require_linux()
    assert stopped.value.code == STEPS
