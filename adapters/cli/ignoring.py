"""Whether git would let a file be committed."""

import shutil
import subprocess
from pathlib import Path
from typing import Literal


def standing(file: Path) -> Literal["tracked", "ignored", "exposed", "outside"]:
    if ask_git(file.parent, "rev-parse", "--is-inside-work-tree") != "true":
        return "outside"
    if ask_git(file.parent, "ls-files", "--", file.name):
        return "tracked"
    return "ignored" if ask_git(file.parent, "check-ignore", "--", file.name) else "exposed"


def ask_git(folder: Path, *arguments: str) -> str:
    """About the operator's own checkout. Empty if git has no answer."""
    if not shutil.which("git"):
        return ""
    command = ["git", "-C", str(folder), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape")
    return result.stdout.strip() if result.returncode == 0 else ""
