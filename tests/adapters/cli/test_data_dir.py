import errno
import os
import stat
from pathlib import Path

import pytest

from adapters.cli.data_dir import make_private
from bot.sessions.store import open_store


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def data(tmp_path):
    for folder in (tmp_path / "data", tmp_path / "data/sessions"):
        folder.mkdir()
        folder.chmod(0o755)
    return tmp_path / "data"


def test_a_loose_folder_is_closed_and_that_is_said_once(data, caplog):
    for _ in range(2):
        make_private(data, data.parent / "forkbot.toml")
    assert mode(data) == 0o700
    assert caplog.messages == [f"Other users had access to {data}. Now only its owner has."]


@pytest.mark.parametrize(
    "use", ["home folder", "settings", "notes", "everyone's", "another user's"]
)
async def test_a_folder_with_another_use_keeps_its_mode_and_what_is_ours_is_closed(
    data, use, monkeypatch, caplog
):
    settings = (data if use == "settings" else data.parent) / "forkbot.toml"
    match use:
        case "home folder":
            monkeypatch.setenv("HOME", str(data))
        case "notes":
            (data / "notes").touch()
            (data / "notes").chmod(0o644)
        case "everyone's":
            data.chmod(0o1777)
        case "another user's":
            monkeypatch.setattr(os, "geteuid", lambda: data.stat().st_uid + 1)
    before = mode(data)
    make_private(data, settings)
    async with open_store(data) as store:
        await store.commit(store.create("main"))
        modes = {path.name: mode(path) for path in data.iterdir()}
        make_private(data, settings)
    assert mode(data) == before and modes.pop("notes", 0o644) == 0o644
    assert modes["sessions"] == modes["mirrors"] == 0o700 and modes["index.db-wal"] == 0o600
    assert set(modes.values()) == {0o700, 0o600}
    [said] = caplog.messages
    assert use in said and "`data_dir`" in said


@pytest.mark.parametrize("refuses", [True, False])
def test_a_file_system_that_refuses_or_ignores_modes_gets_a_warning(
    data, refuses, monkeypatch, caplog
):
    def chmod(path, mode):
        if refuses:
            raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "chmod", chmod)
    make_private(data, data.parent / "forkbot.toml")
    [said] = caplog.messages
    assert said.startswith(f"Other users may be able to read the conversations and code in {data}")
