"""The scratch repository in which commits are made, and the packs that enter and leave it."""

from ..differ.repository import GIT_DIR, create, git, put_file
from ..places import BORROWING, WORKSPACE


def begin(shallow: str, pushed: bytes) -> None:
    """It borrows the clone's objects, but no settings, refs or grafts."""
    create()
    put_file("objects/info/alternates", f"{BORROWING}{WORKSPACE}/.git/objects\n".encode())
    if shallow:
        put_file("shallow", shallow.encode())
    if pushed:
        git.feed(pushed, "index-pack", "--stdin")


def pack(revisions: list[str], *options: str) -> str:
    """Returns the file's path."""
    lines = "".join(f"{revision}\n" for revision in revisions).encode()
    name = git.feed(lines, "pack-objects", "--quiet", "--revs", *options, f"{GIT_DIR}/out")
    return f"{GIT_DIR}/out-{name.decode().strip()}.pack"
