"""The paths that are the same in every sandbox."""

WORKSPACE = "/workspace"
HOME = "/home/sandbox"
MIRROR = "/mirror"
GIT_SHIM = "/forkbot/shims/git"
INDEXES_REFRESHED = "/run/git-indexes-refreshed"
BORROWING = f"{MIRROR}/objects\n"
"""The line in `objects/info/alternates` by which a repository borrows from the mirror."""
