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

_PLACEHOLDER_ADDRESS = b"<forkbot@localhost>"
_FORMAT = "--format=%P%n%T%n%an <%ae>%n%ad%n%cn <%ce>%n%cd%n%B"
_ENDS_IN_TRAILERS = re.compile(rb"\n\n(?:[\w-]+: .*\n(?:[ \t].*\n)*)+\Z")
_SIGNER = re.compile(rb"(?<=^Signed-off-by: ).*", re.MULTILINE)
_CREDIT = re.compile(rb"^(?:Requested|Co-authored)-by: .*", re.MULTILINE)


class _Commit(NamedTuple):
    parents: tuple[bytes, ...]
    tree: bytes
    author: bytes
    author_date: bytes
    committer: bytes
    committer_date: bytes
    message: bytes

    @property
    def essence(self) -> tuple[object, ...]:
        """Return what attribution leaves as it is."""
        words = _SIGNER.sub(b"", _CREDIT.sub(b"", self.message)).split()
        return self.tree, self.parents, self.author_date, self.committer_date, words


class Attribution:
    def __init__(self, terms: Header) -> None:
        author = terms["author"]
        self._author: bytes = author.encode() if author else b"forkbot " + _PLACEHOLDER_ADDRESS
        self._former: list[bytes] = [each.encode() for each in terms["former_authors"]]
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
            if new != old or any(map(self._is_provisional, (old.author, old.committer))):
                new = self._attributed(new)
                copies[name] = self._pushed_copy(new) or (name if new == old else _write(new))
        return copies.get(tip.encode(), tip.encode()).decode()

    def _is_provisional(self, person: bytes) -> bool:
        return person.endswith(_PLACEHOLDER_ADDRESS) or person in self._former

    def _real(self, person: bytes) -> bytes:
        return self._author if self._is_provisional(person) else person

    def _attributed(self, commit: _Commit) -> _Commit:
        """Return it without the placeholder. Another person's commit keeps author and message."""
        author, committer = self._real(commit.author), self._real(commit.committer)
        if author != self._author:
            return commit._replace(committer=committer)
        message = _SIGNER.sub(lambda signer: self._real(signer[0]), commit.message).rstrip() + b"\n"
        if missing := [line for line in self._trailers if line not in message.split(b"\n")]:
            gap = b"" if _ENDS_IN_TRAILERS.search(message) else b"\n"
            message += gap + b"".join(line + b"\n" for line in missing)
        return commit._replace(author=author, committer=committer, message=message)

    def _pushed_copy(self, commit: _Commit) -> bytes | None:
        """Return the copy that was pushed, if an undo or a fork has brought the original back.

        Its credits may differ from today's, and a second copy would need a force-push or conflict.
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
    """Return a commit in UTF-8, without any signature, which would not hold for a copy."""
    text = git.feed(b"", "log", "-1", "--encoding=UTF-8", "--date=raw", _FORMAT, name.decode())
    parents, *fields = text.removesuffix(b"\n").split(b"\n", 6)
    return _Commit((*parents.split(),), *fields)


def _write(commit: _Commit) -> bytes:
    lines = [
        b"tree " + commit.tree,
        *(b"parent " + parent for parent in commit.parents),
        b"author %s %s" % (commit.author, commit.author_date),
        b"committer %s %s" % (commit.committer, commit.committer_date),
        b"",
        commit.message,
    ]
    return git.feed(b"\n".join(lines), "hash-object", "-w", "-t", "commit", "--stdin").strip()
