"""Finds the toolchains of pyenv, nvm, uv and rustup.

Each is the folder of one version. A manager's own folder has shims that need a home folder to
work, and may hold a registry's token.
"""

import os
import re
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

MANAGERS = ("pyenv", "nvm", "uv", "rustup")
_MOST_ALIASES = 5


@dataclass(frozen=True)
class Toolchain:
    manager: str
    folder: Path
    program: Path | None = None
    """One that has no folder to itself, and so must be copied into this one's `bin`."""


def installed() -> Iterator[Toolchain]:
    """The version that each manager uses by default, or else its newest."""
    pyenv, nvm = _folder("PYENV_ROOT", "~/.pyenv"), _folder("NVM_DIR", "~/.nvm")
    rustup = _folder("RUSTUP_HOME", "~/.rustup")
    uv = _folder("UV_PYTHON_INSTALL_DIR", platformdirs.user_data_path("uv") / "python")
    node = _default_node(nvm).removeprefix("v")
    for manager, versions, program, wanted in (
        ("pyenv", pyenv / "versions", "python3", _first_word(pyenv / "version")),
        ("nvm", nvm / "versions/node", "node", f"v{node}"),
        ("uv", uv, "python3", "cpython"),
        ("rustup", rustup / "toolchains", "cargo", _default_rust(rustup)),
    ):
        if folder := _best(versions, program, wanted):
            yield Toolchain(manager, folder)
    # Its installer puts it in ~/.local/bin, and ~/.local is far too much to show a model.
    if (found := shutil.which("uv")) and not (real := Path(found).resolve()).is_relative_to("/usr"):
        yield Toolchain("uv", platformdirs.user_data_path("forkbot-toolchains") / "uv", real)


def _best(versions: Path, program: str, wanted: str) -> Path | None:
    def rank(folder: Path) -> tuple[bool, bool, bool, list[int]]:
        is_meant = folder.name.startswith((f"{wanted}.", f"{wanted}-"))
        is_plain = folder.name[0].isdigit()  # not miniconda3-24.1
        numbers = [*map(int, re.findall(r"\d+", folder.name))]
        return folder.name == wanted, is_meant, is_plain, numbers

    folders = (path.parents[1] for path in versions.glob(f"*/bin/{program}"))
    return max(folders, key=rank, default=None)


def _folder(variable: str, usual: str | Path) -> Path:
    return Path(os.environ.get(variable) or usual).expanduser().absolute()


def _first_word(file: Path) -> str:
    with suppress(OSError, ValueError, IndexError):
        return file.read_text().split()[0]
    return ""


def _default_node(nvm: Path) -> str:
    """An alias may name another, as in default → lts/* → lts/iron → v20.1.0."""
    name = "default"
    for _ in range(_MOST_ALIASES):
        name = _first_word(nvm / "alias" / name) or name
    return name


def _default_rust(rustup: Path) -> str:
    with suppress(OSError, ValueError, KeyError):
        return str(tomllib.loads((rustup / "settings.toml").read_text())["default_toolchain"])
    return "stable"
