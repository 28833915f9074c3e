"""How the programs in a sandbox run git."""

import os
import signal
from pathlib import Path

import pytest

from bot.workspace.inside.git import Git

LINES = b"a line of text\n" * 100_000


def test_input_and_output_may_be_larger_than_a_pipe(tmp_path):
    assert Git(str(tmp_path)).raw("stripspace", stdin=LINES) == LINES


def test_a_failure_carries_what_git_said(tmp_path):
    git = Git(str(tmp_path))
    with pytest.raises(OSError, match="absent"):
        git("hash-object", "absent")
    code, output, errors = git.attempt("hash-object", "absent")
    assert (code, output, "absent" in errors) == (128, "", True)


def test_a_git_that_hangs_is_ended_and_leaves_no_descriptor(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    before = len([*Path("/proc/self/fd").iterdir()])
    with pytest.raises(TimeoutError):
        Git(str(tmp_path), timeout=0.05)("hash-object", "pipe")
    assert len([*Path("/proc/self/fd").iterdir()]) <= before


def test_a_started_git_can_be_talked_to_and_killed(tmp_path):
    (tmp_path / "empty").touch()
    with Git(str(tmp_path)).start("hash-object", "--stdin-paths") as process:
        process.stdin.write(b"empty\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\n"
        process.kill()
    assert process.returncode == -signal.SIGKILL
