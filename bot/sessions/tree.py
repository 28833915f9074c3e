"""A session's entries in memory, to be read along a branch's path or in file order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar, cast

from bot.sessions.entries import BaseEntry, Custom, Entry, MessageEntry, Record

E = TypeVar("E", bound=BaseEntry)
R = TypeVar("R", bound=Record)


class EntryList:
    """Entries in order, also indexed by type and kind so that no look-up scans a long session."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries: list[Entry] = []
        self._by_type: dict[type, list[Entry]] = defaultdict(list)
        self._by_kind: dict[str, list[Custom]] = defaultdict(list)
        self._parsed: dict[type, dict[str, Record]] = defaultdict(dict)
        self.sources: set[str] = set()
        """The ids of the entries that the list's messages gave to the model."""
        for entry in entries:
            self.add(entry)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def __reversed__(self) -> Iterator[Entry]:
        return reversed(self._entries)

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._by_type[type(entry)].append(entry)
        if isinstance(entry, Custom):
            self._by_kind[entry.kind].append(entry)
        elif isinstance(entry, MessageEntry):
            self.sources.update(entry.sources)

    def last(self, entry_type: type[E]) -> E | None:
        """Return the last entry of this type, if there is one."""
        return cast(E | None, next(reversed(self._by_type[entry_type]), None))

    def records(self, kind: type[R]) -> dict[str, R]:
        """Return the records of this kind in order, by the id of their entry."""
        parsed = self._parsed[kind]
        for entry in self._by_kind[kind.kind][len(parsed) :]:
            parsed[entry.id] = kind.model_validate(entry.data)
        return cast(dict[str, R], parsed.copy())

    def latest(self, kind: type[R]) -> R | None:
        """Return the last record of this kind, if there is one."""
        entries = self._by_kind[kind.kind]
        return kind.model_validate(entries[-1].data) if entries else None


class Tree:
    """The entries of one session, linked by their parents.

    The lists that it returns are live: they grow as entries are added. Only a branch's path is
    replaced, when a `Leaf` moves the branch.
    """

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.heads: dict[str, str] = {}
        """The id of the entry that each branch points at, oldest branch first."""
        self.everything = EntryList()
        """The entries of all branches, in file order."""
        self._written: dict[str, EntryList] = defaultdict(EntryList)
        self._paths: dict[str, EntryList] = {}

    def check(self, entry: Entry) -> None:
        """Raise `ValueError` if an entry's id is taken or its parent is unknown."""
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

    def path(self, branch: str) -> EntryList:
        """Return the entries from the root to the branch's head, which are the branch's past."""
        if branch not in self._paths:
            self._paths[branch] = EntryList(self.path_to(self.heads[branch]))
        return self._paths[branch]

    def path_to(self, entry_id: str) -> list[Entry]:
        """Return the entries from the root to this one."""
        path: list[Entry] = []
        cursor: str | None = entry_id
        while cursor is not None:
            path.append(self.entries[cursor])
            cursor = path[-1].parent_id
        return path[::-1]

    def written_by(self, branch: str) -> EntryList:
        """Return the entries that a branch wrote, in file order, even those that an undo left."""
        return self._written[branch]
