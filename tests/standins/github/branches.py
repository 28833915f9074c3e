"""Quick commits for tests that need branches on the stand-in and no working copy."""

import subprocess

from .world import Repo


def empty_project(folder):
    """A bare repository with one commit on `main`, to host."""
    subprocess.run(["git", "init", "-q", "--bare", "--template=", "-b", "main", folder], check=True)
    push(Repo("", "", folder), "main", "README.md", "A shop.\n")
    return folder


def push(repo, branch, path="cart.py", text="total = 1\n"):
    """Adds a commit to the branch, which starts at `main` if it is new, and returns its id."""
    return push_files(repo, branch, {path: text})


def push_files(repo, branch, files, force=False):
    """With `force`, the branch starts again from the default one. A text of None deletes."""
    parent = (not force and repo.tip(branch)) or repo.tip(repo.default_branch)
    stream = [
        f"commit refs/heads/{branch}",
        "committer Alice <alice@example.com> 1767225600 +0000",
        f"data <<END\nChange {', '.join(files)}\nEND",
        *([f"from {parent}"] if parent else []),
        *(
            f"D {path}"
            if text is None
            else f"M 644 inline {path}\ndata {len(text.encode())}\n{text}"
            for path, text in files.items()
        ),
    ]
    command = ["git", "--git-dir", repo.folder, "fast-import", "--quiet", "--force"]
    subprocess.run(command, input="\n".join([*stream, ""]).encode(), check=True)
    return repo.tip(branch)
