"""What git says of the operator's own checkout."""

import os
import shutil
import subprocess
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
    if ask_git(file.parent, "ls-files", "--", file.name):
        return "tracked"
    return "ignored" if ask_git(file.parent, "check-ignore", "--", file.name) else "exposed"


def ask_git(folder: Path, *arguments: str) -> str:
    """Empty if git has no answer."""
    if not shutil.which("git"):
        return ""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape")
    return result.stdout.strip() if result.returncode == 0 else ""
