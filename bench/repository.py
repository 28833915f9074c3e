"""Generates a repository that is the same in every run, and adds commits to it."""

import random
import subprocess
from collections.abc import Mapping
from pathlib import Path

_FILES_IN_A_FOLDER = 10
_FOLDERS_IN_A_PACKAGE = 25


def shell(script: str, folder: Path) -> None:
    """Run a script without the user's git settings."""
    settings = "export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1"
    command = ["sh", "-ec", f"{settings}\n{script}"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def path_of(number: int) -> str:
    """Return the path of a generated file."""
    folder = number // _FILES_IN_A_FOLDER
    return f"package{folder // _FOLDERS_IN_A_PACKAGE}/module{folder}/file{number}.py"


def generate(folder: Path, files: int) -> None:
    """Make a bare repository with one commit, of text files that have 4 KB on average."""
    chance = random.Random(0)
    words = [chance.randbytes(chance.randint(1, 5)).hex() for _ in range(2000)]
    lines = [" ".join(chance.choices(words, k=6)) + "\n" for _ in range(20_000)]
    texts = {
        path_of(number): "".join(chance.choices(lines, k=1 + int(chance.expovariate(1 / 95))))
        for number in range(files)
    }
    shell(f"git init --quiet --bare --initial-branch=main {folder.name}", folder.parent)
    _import_commit(folder, texts, parent="")


def commit(folder: Path, texts: Mapping[str, str]) -> None:
    """Add a commit that writes these files to the default branch, as a push would."""
    _import_commit(folder, texts, parent="from refs/heads/main^0\n")


def _import_commit(folder: Path, texts: Mapping[str, str], parent: str) -> None:
    stream = ["commit refs/heads/main\ncommitter Ada <ada@example.com> 0 +0000\ndata 0\n", parent]
    for path, text in texts.items():
        stream.append(f"M 644 inline {path}\ndata {len(text.encode())}\n{text}\n")
    command = ["git", "fast-import", "--quiet", "--depth=0"]
    subprocess.run(command, cwd=folder, input="".join(stream).encode(), check=True)
