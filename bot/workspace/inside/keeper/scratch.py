"""A repository of the keeper's own, so that no setting or filter in the workspace's has a say."""

import os

from ..hookless import git
from .cloning import borrow_from_mirror

GIT_DIR = "/tmp/scratch.git"


def variables(work_tree: str, index: str) -> dict[str, str]:
    """With these, git works on another repository's files and index."""
    if not os.path.exists(GIT_DIR):
        git("/tmp", "init", "--quiet", "--bare", "--template=", GIT_DIR)
        borrow_from_mirror(GIT_DIR)
    return {"GIT_DIR": GIT_DIR, "GIT_WORK_TREE": work_tree, "GIT_INDEX_FILE": index}
