"""Puts the real author and the credits on the commits that were made in a sandbox.

Git in a sandbox commits under a placeholder, whichever checkpoint the clone came from. Such a
commit is replaced by a copy just before it is first pushed. What is on the remote never changes.
"""

import re
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from ..differ.repository import git
from ..frames import Header

PLACEHOLDER = b"forkbot <forkbot@localhost>"

_HEADER_END = re.compile(rb"\n(?! )")
_ENDS_IN_TRAILERS = re.compile(rb"\n\n(?:[\w-]+: .*\n(?:[ \t].*\n)*)+\Z")
_CREDIT = re.compile(rb"^(?:Requested|Co-authored|Signed-off)-by: .*", re.MULTILINE)


class _Commit(NamedTuple):
    tree: bytes
    parents: tuple[bytes, ...]
    author: bytes
    author_date: bytes
    committer: bytes
    committer_date: bytes
    encoding: tuple[bytes, ...]
    message: bytes

    @property
    def essence(self) -> tuple[object, ...]:
        """Return what attribution leaves as it is."""
        words = _CREDIT.sub(b"", self.message).split()
        return self.tree, self.parents, self.author_date, self.committer_date, words


class Attribution:
    def __init__(self, terms: Header) -> None:
        self._author: bytes = terms["author"].encode() if terms["author"] else PLACEHOLDER
        self._trailers: list[bytes] = [line.encode() for line in terms["trailers"]]
        self._start: str = terms["start"]
        self._pushed: list[str] = terms["pushed"]
        self._public: list[str] = [self._start, *self._pushed, *terms["upstream"]]

    def apply(self, tip: str) -> str:
        """Return the commit that takes the place of `tip`, with the same files."""
        revisions = "".join([f"{tip}\n", *(f"^{commit}\n" for commit in self._public)]).encode()
        copies: dict[bytes, bytes] = {}
        for name in git.feed(revisions, "rev-list", "--topo-order", "--reverse", "--stdin").split():
            old = _read(name)
            new = old._replace(parents=tuple(copies.get(each, each) for each in old.parents))
            if new != old or PLACEHOLDER in (old.author, old.committer):
                new = self._attributed(new)
                copies[name] = self._pushed_copy(new) or (name if new == old else _write(new))
        return copies.get(tip.encode(), tip.encode()).decode()

    def _attributed(self, commit: _Commit) -> _Commit:
        """Return it without the placeholder. Another person's commit keeps author and message."""
        if commit.committer == PLACEHOLDER:
            commit = commit._replace(committer=self._author)
        if commit.author not in (PLACEHOLDER, self._author):
            return commit
        signed = b"\nSigned-off-by: "
        message = commit.message.replace(signed + PLACEHOLDER, signed + self._author)
        message = message.rstrip() + b"\n"
        if missing := [line for line in self._trailers if line not in message.split(b"\n")]:
            gap = b"" if _ENDS_IN_TRAILERS.search(message) else b"\n"
            message += gap + b"".join(line + b"\n" for line in missing)
        return commit._replace(author=self._author, message=message)

    def _pushed_copy(self, commit: _Commit) -> bytes | None:
        """Return the copy that was pushed before an undo brought the original back.

        Its credits may differ from today's, and a second copy would take a force-push.
        """
        candidates = self._pushed_by_tree[commit.tree]
        return next((name for name in candidates if _read(name).essence == commit.essence), None)

    @cached_property
    def _pushed_by_tree(self) -> dict[bytes, list[bytes]]:
        commits = defaultdict(list)
        for row in git("log", "--format=%T %H", *self._pushed, f"^{self._start}").splitlines():
            tree, name = row.encode().split()
            commits[tree].append(name)
        return commits


def _read(name: bytes) -> _Commit:
    """Parse a commit, leaving out any signature, which would not hold for a copy."""
    head, _, message = git.feed(b"", "cat-file", "commit", name.decode()).partition(b"\n\n")
    headers = defaultdict(list)
    for header in _HEADER_END.split(head):
        key, _, value = header.partition(b" ")
        headers[key].append(value)
    author, author_date = _person_and_date(b"".join(headers[b"author"]))
    committer, committer_date = _person_and_date(b"".join(headers[b"committer"]))
    tree, parents, encoding = headers[b"tree"][0], (*headers[b"parent"],), (*headers[b"encoding"],)
    return _Commit(tree, parents, author, author_date, committer, committer_date, encoding, message)


def _person_and_date(header: bytes) -> tuple[bytes, bytes]:
    person, bracket, date = header.rpartition(b">")
    return person + bracket, date


def _write(commit: _Commit) -> bytes:
    lines = [
        b"tree " + commit.tree,
        *(b"parent " + parent for parent in commit.parents),
        b"author " + commit.author + commit.author_date,
        b"committer " + commit.committer + commit.committer_date,
        *(b"encoding " + encoding for encoding in commit.encoding),
        b"",
        commit.message,
    ]
    return git.feed(b"\n".join(lines), "hash-object", "-w", "-t", "commit", "--stdin").strip()
