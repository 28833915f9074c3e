"""Puts the real author and the credits on the commits that were made in a sandbox.

Git in a sandbox commits under a placeholder, whichever checkpoint the clone came from. Such a
commit is replaced by a copy just before it is first pushed. What is on the remote never changes.
"""

import re
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from ..git import as_lines
from .snapshots import git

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
    def fingerprint(self) -> tuple[object, ...]:
        """The parts that attribution does not change, which a commit shares with its copy."""
        words = _SIGNER.sub(b"", _CREDIT.sub(b"", self.message)).split()
        return self.tree, self.parents, self.author_date, self.committer_date, words


class Attribution:
    """Rewrites the commits that are not yet public: not in `start`, `upstream` or `pushed`.

    The other arguments are the fields of the bot's `Authorship`.
    """

    def __init__(
        self,
        author: str | None,
        former_authors: list[str],
        trailers: list[str],
        start: str,
        upstream: list[str],
        pushed: list[str],
    ) -> None:
        self._author = author.encode() if author else b"forkbot " + _PLACEHOLDER_ADDRESS
        self._former = [each.encode() for each in former_authors]
        self._trailers = [line.encode() for line in trailers]
        self._start = start
        self._pushed = pushed
        self._public = [start, *pushed, *upstream]

    def apply(self, tip: str) -> str:
        """Return the commit that takes the place of `tip`, with the same files."""
        revisions = as_lines([tip, *(f"^{commit}" for commit in self._public)])
        oldest_first = git.raw("rev-list", "--topo-order", "--reverse", "--stdin", stdin=revisions)
        copies: dict[bytes, bytes] = {}
        for name in oldest_first.split():
            old = _read_commit(name)
            new = old._replace(parents=tuple(copies.get(each, each) for each in old.parents))
            if new != old or any(map(self._is_provisional, (old.author, old.committer))):
                new = self._attributed(new)
                copies[name] = self._pushed_copy(new) or (
                    name if new == old else _write_commit(new)
                )
        return copies.get(tip.encode(), tip.encode()).decode()

    def _is_provisional(self, person: bytes) -> bool:
        return person.endswith(_PLACEHOLDER_ADDRESS) or person in self._former

    def _real_name(self, person: bytes) -> bytes:
        return self._author if self._is_provisional(person) else person

    def _attributed(self, commit: _Commit) -> _Commit:
        """Return the commit with real names. Another person's keeps its author and message."""
        author, committer = self._real_name(commit.author), self._real_name(commit.committer)
        if author != self._author:
            return commit._replace(committer=committer)
        message = (
            _SIGNER.sub(lambda signer: self._real_name(signer[0]), commit.message).rstrip() + b"\n"
        )
        if missing := [line for line in self._trailers if line not in message.split(b"\n")]:
            gap = b"" if _ENDS_IN_TRAILERS.search(message) else b"\n"
            message += gap + b"".join(line + b"\n" for line in missing)
        return commit._replace(author=author, committer=committer, message=message)

    def _pushed_copy(self, commit: _Commit) -> bytes | None:
        """Return the copy that was pushed, if an undo or a fork has brought the original back.

        Its credits may differ from today's, and a second copy would need a force-push or conflict.
        """
        candidates = self._pushed_by_tree[commit.tree]
        return next(
            (name for name in candidates if _read_commit(name).fingerprint == commit.fingerprint),
            None,
        )

    @cached_property
    def _pushed_by_tree(self) -> dict[bytes, list[bytes]]:
        commits = defaultdict(list)
        for row in git("log", "--format=%T %H", *self._pushed, f"^{self._start}").splitlines():
            tree, name = row.encode().split()
            commits[tree].append(name)
        return commits


def _read_commit(name: bytes) -> _Commit:
    """Return a commit in UTF-8, without any signature, which would not hold for a copy."""
    text = git.raw("log", "-1", "--encoding=UTF-8", "--date=raw", _FORMAT, name.decode())
    parents, *fields = text.removesuffix(b"\n").split(b"\n", 6)
    return _Commit((*parents.split(),), *fields)


def _write_commit(commit: _Commit) -> bytes:
    lines = [
        b"tree " + commit.tree,
        *(b"parent " + parent for parent in commit.parents),
        b"author %s %s" % (commit.author, commit.author_date),
        b"committer %s %s" % (commit.committer, commit.committer_date),
        b"",
        commit.message,
    ]
    return git.raw("hash-object", "-w", "-t", "commit", "--stdin", stdin=b"\n".join(lines)).strip()
