"""The paths that are the same in every sandbox."""

WORKSPACE = "/workspace"
HOME = "/home/sandbox"
MIRROR = "/mirror"
BORROWING = f"{MIRROR}/objects\n"
"""The line in `objects/info/alternates` by which a repository borrows from the mirror."""
