"""What happened around a sandbox that no command's output shows."""

_MOST = 10


class Notes:
    """Kept for the model's next tool result. A client that retries makes one note, not many."""

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._overflowed = False

    def add(self, note: str) -> None:
        if note in self._notes:
            return
        if len(self._notes) < _MOST:
            self._notes.append(note)
        else:
            self._overflowed = True

    def take(self) -> list[str]:
        notes = self._notes + (["[More notes were left out.]"] if self._overflowed else [])
        self._notes, self._overflowed = [], False
        return notes
