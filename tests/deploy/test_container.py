import os
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from bot.workspace.remedies import remedy

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def start(tmp_path):
    """Runs container-start, with a `forkbot` and a `sleep` that only say how they were called."""
    for name in ("forkbot", "sleep"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    command = [DEPLOY / "container-start"]
    return lambda *words: subprocess.check_output([*command, *words], env=env, text=True).split()


def test_only_a_quick_restart_of_serve_waits(start, tmp_path):
    assert start("serve") == ["forkbot", "serve"]
    assert start("ask", "why") == ["forkbot", "ask", "why"]
    program, seconds, *then = start("serve")
    assert (program, then) == ("sleep", ["forkbot", "serve"]) and 0 < int(seconds) <= 120
    for started in (time.time() - 121, time.time() + 3600):
        os.utime(tmp_path / "forkbot-started", (started, started))
        assert start("serve") == ["forkbot", "serve"]


def test_the_remedy_names_each_confinement_that_compose_lifts(tmp_path):
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["forkbot"]
    (tmp_path / ".dockerenv").touch()
    words = remedy("No permissions to create a new namespace", tmp_path).replace("`.", "").split()
    lifted = {option for option in service["security_opt"] if option.endswith("=unconfined")}
    assert lifted == {word for word in words if word.endswith("=unconfined")}
