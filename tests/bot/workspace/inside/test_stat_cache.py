import marshal
import os
import time

import pytest

from bot.workspace.inside.worker.stat_cache import FolderStatus, lasting_a_tick
from tests.bot.workspace.fixtures import save, sh


def status_of(path, records):
    descriptor = os.open(path, os.O_DIRECTORY)
    try:
        return FolderStatus(path.stat(), descriptor, records)
    finally:
        os.close(descriptor)


def records_of(path, moment):
    folder = status_of(path, {})
    folder.listing = "listing"
    folder.contents = {name: (["chunk"], True) for name in folder.statuses}
    return folder.records(moment)


def test_only_a_changed_file_is_read_again(tmp_path):
    for name in ("same", "edited"):
        (tmp_path / name).write_text("one")
    with lasting_a_tick() as moment:
        records = records_of(tmp_path, moment)
    assert status_of(tmp_path, records).listing == "listing"

    (tmp_path / "edited").write_text("two")
    folder = status_of(tmp_path, records)
    assert (folder.listing, list(folder.unstored())) == (None, ["edited"])


def test_a_file_that_changed_during_a_walk_is_not_trusted(tmp_path):
    began = time.time_ns()
    (tmp_path / "recent").write_text("one")
    folder = status_of(tmp_path, records_of(tmp_path, began))
    assert (folder.listing, list(folder.unstored())) == (None, ["recent"])


@pytest.mark.parametrize("forked", [False, True])
async def test_a_fill_leaves_nothing_checked_out_to_read(workspace, open_branch, forked):
    await sh(workspace, "true")
    if forked:
        workspace = await open_branch("fork", await save(workspace))
        await workspace.fill()
    root = workspace.folders.root
    _, _, records, _ = marshal.loads((root / "cache/records").read_bytes())
    assert list(status_of(root / "workspace", records).unstored()) == []
    assert sorted(status_of(root / "workspace", {}).unstored()) == [".gitignore", "app.py"]
