"""What one keeper leaves for the next on the same folders. Losing it costs only time."""

import marshal
import os
from collections.abc import Container
from contextlib import suppress

from . import store
from .survey import Folder, Records

_FILE = "/cache/records"

Omissions = dict[str, tuple[int, int]]
"""Each path that was left out, with what it would have cost and the budget at the time."""


def load() -> tuple[Records, Omissions]:
    try:
        with open(_FILE, "rb") as file:
            checkpoint, records, omissions = marshal.loads(file.read())
    except (FileNotFoundError, EOFError, ValueError, TypeError):
        return {}, {}
    if checkpoint and not store.is_pinned(checkpoint):  # the store has lost what the records name
        return {}, {}
    return records, omissions


def keep(
    top: Folder,
    moment: int,
    checkpoint: str | None,
    omissions: Omissions,
    mapped: Container[int] = (),
) -> None:
    """Without a checkpoint, the records may name only what the store borrows."""
    records: Records = {}
    top.remember(records, moment, mapped)
    with suppress(OSError):  # on a full disk, saving is the first step to making room
        with open(f"{_FILE}.draft", "wb") as file:
            marshal.dump((checkpoint, records, omissions), file)
        os.replace(file.name, _FILE)
