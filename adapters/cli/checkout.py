"""What git says of the operator's own checkout."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal


def checkout_around(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def standing(file: Path) -> Literal["tracked", "ignored", "exposed", "outside"]:
    """Whether git has committed a file, or would."""
    if ask_git(file.parent, "rev-parse", "--is-inside-work-tree") != "true":
        if checkout_around(file.parent) is None:
            return "outside"
        # Git will not look into another user's checkout, so that user's file may be part of it.
        return "tracked" if file.exists() and file.stat().st_uid != os.geteuid() else "exposed"
    if ask_git(file.parent, "ls-files", "--", f":(icase){file.name}"):  # as on a Windows drive
        return "tracked"
    return "ignored" if ask_git(file.parent, "check-ignore", "--", file.name) else "exposed"


def has_uncommitted_changes(checkout: Path, own: Sequence[Path]) -> bool:
    """Return whether there are changes other than forkbot's `own` untracked files and folders.

    The lines by which `init` has git ignore those do not count either.
    """
    own = [path.resolve() for path in own]
    listing = ask_git(checkout, "ls-files", "-z", "--others", "--exclude-standard")
    changed = {checkout / name for name in listing.split("\0") if name}
    changed = {path for path in changed if not any(map(path.is_relative_to, own))}
    for staged in ((), ("--cached",)):
        listing = ask_git(checkout, "diff", "-z", "--name-only", *staged)
        changed |= {checkout / name for name in listing.split("\0") if name}
    return not all(_only_ignores(path, own) for path in changed)


def _only_ignores(file: Path, own: Sequence[Path]) -> bool:
    """Return whether a file is a `.gitignore` that has only gained the lines for these paths."""
    lines = {f"/{path.name}" for path in own if path.with_name(".gitignore") == file}
    if not (lines and file.is_file()):
        return False
    committed = ask_git(file.parent, "show", "HEAD:./.gitignore")
    now = file.read_text(errors="surrogateescape")
    before, after = ([w for w in text.split() if w not in lines] for text in (committed, now))
    return before == after


def ask_git(folder: Path, *arguments: str) -> str:
    """Empty if git has no answer."""
    if not shutil.which("git"):
        return ""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape")
    return result.stdout.strip() if result.returncode == 0 else ""
