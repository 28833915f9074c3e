"""Which files make the first git of a sandbox wait for the next second."""

import os

from bot.workspace.inside.tool_server.git_repair import arrivals, git_doubts


def test_only_a_file_that_arrived_in_this_second_before_the_sandbox_counts(tmp_path):
    (tmp_path / "file").touch()
    paths, status = [str(tmp_path / "gone"), str(tmp_path / "file")], (tmp_path / "file").stat()
    second = int(status.st_ctime)
    assert arrivals(paths, second, started=status.st_ctime) == [status]
    assert arrivals(paths, second + 1, started=second + 1.5) == []
    assert arrivals(paths, second, started=status.st_ctime - 0.001) == []


def test_git_doubts_a_file_with_an_old_mtime_only_if_the_index_is_from_an_earlier_second(tmp_path):
    def dated(name, mtime):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (mtime, mtime))
        return (tmp_path / name).stat()

    restored, cloned = dated("restored", 50), dated("cloned", 100)
    assert not git_doubts([restored], str(tmp_path), 100)
    (tmp_path / ".git").mkdir()
    dated(".git/index", 100)
    assert git_doubts([cloned], str(tmp_path), 100)
    assert not git_doubts([cloned, restored], str(tmp_path), 100)
    dated(".git/index", 99)
    assert git_doubts([cloned, restored], str(tmp_path), 100)
