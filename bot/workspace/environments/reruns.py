"""What a session remembers of a `setup` that failed, so that it outlives an idle spell."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


class Reruns:
    def __init__(self, folder: Path, branch: str) -> None:
        self._hosts = folder / "awaited"
        self._due = folder / f"{branch}.due"
        self._begun = folder / f"{branch}.begun"
        self._worked = folder / f"{branch}.worked"
        self._note = folder / f"{branch}.note"

    def await_host(self, host: str) -> None:
        self._hosts.mkdir(exist_ok=True)
        (self._hosts / host).touch()

    def succeed(self, without: Iterable[str]) -> None:
        """The command has worked in this branch. No branch needs the hosts that it did without."""
        self._worked.touch()
        self.due = False
        for host in without:
            (self._hosts / host).unlink(missing_ok=True)

    @property
    def awaited(self) -> set[str]:
        return set() if self._worked.exists() else {path.name for path in self._hosts.glob("*")}

    @property
    def due(self) -> bool:
        """Whether the command must run in this branch before its next tool call."""
        return self._due.exists() or self._begun.exists()

    @due.setter
    def due(self, due: bool) -> None:
        if due:
            self._due.touch()
        else:
            self._due.unlink(missing_ok=True)
            self.end()

    def begin(self) -> None:
        """A run that is due stays so until it ends, and another can become due meanwhile."""
        with suppress(FileNotFoundError):
            self._due.replace(self._begun)

    def end(self) -> None:
        self._begun.unlink(missing_ok=True)

    def leave_note(self, note: str) -> None:
        """For this branch's model, in place of any that it has not had yet."""
        self._note.write_text(note, "utf-8")

    def take_note(self) -> str | None:
        if not self._note.exists():
            return None
        note = self._note.read_text("utf-8")
        self._note.unlink()
        return note
