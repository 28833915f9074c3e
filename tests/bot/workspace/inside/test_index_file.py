"""Reading and editing an index, checked against git."""

import os

import pytest

from bot.workspace.inside.git import Git
from bot.workspace.inside.worker import index_file

COMMIT = "0123456789" * 4
NAMES = [*("n" * length for length in range(1, 10)), "caf\udce9"]


@pytest.fixture
def git(tmp_path):
    git = Git(str(tmp_path), {"GIT_CONFIG_GLOBAL": os.devnull})
    git("init", "--quiet")
    for name in NAMES:
        (tmp_path / name).write_text("text")
        os.utime(tmp_path / name, (1, 1))
    git("add", "--all")
    return git


@pytest.fixture
def index(git, tmp_path):
    return tmp_path / ".git/index"


def test_submodules_are_found_among_paths_of_every_length(git, index):
    paths = ["lib", "long/" * 1000 + "lib", "z\udce9"]
    git.update_index(f"160000 {COMMIT}\t{path}" for path in paths)
    assert index_file.submodules(index.read_bytes()) == dict.fromkeys(paths, COMMIT)


def test_git_doubts_the_files_whose_statuses_were_dropped_and_keeps_their_entries(git, index):
    seconds = [int((index.parents[1] / name).stat().st_ctime) for name in NAMES]
    entries, data = git("ls-files", "--stage"), index.read_bytes()
    assert index_file.without_statuses_since(data, max(seconds) + 1) == data
    assert git.records("diff-files", "--name-only") == []

    index.write_bytes(index_file.without_statuses_since(data, min(seconds)))
    assert git.records("diff-files", "--name-only") == sorted(NAMES)
    assert git("ls-files", "--stage") == entries
    git("fsck")  # it checks the index's checksum


def test_a_torn_index_is_not_intact(index):
    data = index.read_bytes()
    assert index_file.is_intact(data)
    assert not any(map(index_file.is_intact, [b"", data[:-2], bytes(len(data))]))
