"""A session's entries in memory, read along a path or in file order."""

from collections import defaultdict

from bot.sessions.entries import Entry
from bot.sessions.trail import Trail


class Tree:
    """The trails that it hands out grow with it."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.heads: dict[str, str] = {}
        """Where each branch points, oldest branch first."""
        self.everything = Trail()
        """In file order."""
        self._written: dict[str, Trail] = defaultdict(Trail)
        self._paths: dict[str, Trail] = {}

    def check(self, entry: Entry) -> None:
        if entry.id in self.entries:
            raise ValueError(f"the id {entry.id} is used twice")
        if entry.parent_id is not None and entry.parent_id not in self.entries:
            raise ValueError(f"the parent {entry.parent_id} is missing")

    def add(self, entry: Entry) -> None:
        self.check(entry)
        if entry.parent_id != self.heads.get(entry.branch):
            self._paths.pop(entry.branch, None)
        if entry.branch in self._paths:
            self._paths[entry.branch].add(entry)
        self.entries[entry.id] = entry
        self.heads[entry.branch] = entry.id
        self.everything.add(entry)
        self._written[entry.branch].add(entry)

    def path(self, branch: str) -> Trail:
        """From the root to where the branch points: the past as that branch knows it."""
        if branch not in self._paths:
            self._paths[branch] = Trail(self.path_to(self.heads[branch]))
        return self._paths[branch]

    def path_to(self, entry_id: str) -> list[Entry]:
        path: list[Entry] = []
        cursor: str | None = entry_id
        while cursor is not None:
            path.append(self.entries[cursor])
            cursor = path[-1].parent_id
        return path[::-1]

    def written_by(self, branch: str) -> Trail:
        """The branch's own entries in file order: the facts that moving a leaf does not rewind."""
        return self._written[branch]
