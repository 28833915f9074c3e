"""Records that a workspace's folders have not changed since a checkpoint."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

FOLDERS = ("workspace", "home", "cache")
"""The folders in a workspace's root, which are filled, moved and erased together."""


class UnchangedMarker:
    """A file that names the checkpoint to which the folders are still equal, sockets apart.

    It lets a checkpoint be skipped, and a restore write only a difference. So whatever may write to
    the folders must do that inside `changing`.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._file = root / "cache/unchanged"

    def read(self) -> tuple[str | None, list[str]]:
        """Return the checkpoint, or None if the folders may have changed, and their sockets."""
        with suppress(FileNotFoundError, ValueError, TypeError):
            checkpoint, sockets = json.loads(self._file.read_bytes())
            if all((self._root / name).exists() for name in FOLDERS):
                return checkpoint, sockets
        return None, []

    @contextmanager
    def changing(self) -> Iterator[None]:
        self.remove()
        try:
            yield
        finally:
            self.remove()

    def begin(self) -> None:
        """Create the marker empty, before a checkpoint. Any write meanwhile removes it."""
        with suppress(OSError):  # a checkpoint must work on a full disk
            self._file.write_bytes(b"")

    def complete(self, checkpoint: str, sockets: Sequence[str] = ()) -> None:
        """Name the checkpoint in the marker, unless that has been removed since `begin`."""
        with suppress(OSError), self._file.open("r+") as file:
            json.dump([checkpoint, sockets], file)

    def set(self, checkpoint: str) -> None:
        self.begin()
        self.complete(checkpoint)

    def remove(self) -> None:
        self._file.unlink(missing_ok=True)
