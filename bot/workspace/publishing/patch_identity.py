"""What a commit changes, in a form that is the same for its copy after a rebase."""

import hashlib
import re
from collections.abc import Collection

from bot.agent.messages import Frozen
from bot.workspace.git.command import as_lines
from bot.workspace.publishing.outbox import Outbox

# The message is indented and a patch's lines are marked, so neither can pass for a heading.
_FORMAT = "--format=commit %H %P%n%an <%ae>%n%w(0,1,1)%B"
_POSITIONS = re.compile(rb"^index .*\n(?=--- )|^@@ .*\n", re.MULTILINE)
_NEW_FILE = re.compile(rb"^diff (.*)\nnew file mode \d+\nindex 0+\.\.(\w+)\n(?:---|Binary)", re.M)


class Patch(Frozen):
    commit: str
    author: str
    change: str
    """Like git's patch id, but white space counts. Of a merge, only what was done by hand."""
    message: str
    new_files: frozenset[str]
    """A digest of the path and content of each, unless it is empty."""
    is_merge: bool

    @property
    def work(self) -> tuple[str, str]:
        return self.author, self.change

    @property
    def whole(self) -> tuple[str, str, str]:
        return self.author, self.change, self.message

    @property
    def is_plain_merge(self) -> bool:
        return self.is_merge and not self.change


async def patches(outbox: Outbox, commits: Collection[str]) -> list[Patch]:
    """In the order given."""
    if not commits:
        return []
    options = ["--no-walk=unsorted", "--patch", "--remerge-diff", "--full-index", "--no-renames"]
    query = as_lines(commits)
    log = await outbox.git("log", *options, "--no-mailmap", _FORMAT, "--stdin", stdin=query)
    return [_parse(entry) for entry in re.split(rb"(?m)^commit ", log)[1:]]


def _parse(entry: bytes) -> Patch:
    ids, author, rest = entry.split(b"\n", 2)
    commit, *parents = ids.decode().split()
    message, *_ = re.split(rb"(?m)^diff", rest, maxsplit=1)
    diff = rest[len(message) :]
    return Patch(
        commit=commit,
        author=author.decode(errors="replace"),
        change=_digest(_POSITIONS.sub(b"@@\n", diff).rstrip(b"\n")) if diff else "",
        message=_digest(b" ".join(message.split())),
        new_files=frozenset(_digest(path + blob) for path, blob in _NEW_FILE.findall(diff)),
        is_merge=len(parents) > 1,
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
