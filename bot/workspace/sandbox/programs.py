"""The programs in `inside`, as files for a sandbox.

They travel as copies, so that the bot's source is never mounted, and compiled, since a sandbox
could not keep what it compiles.
"""

import marshal
import os
import shlex
import shutil
from collections.abc import Sequence
from functools import cache
from importlib import resources
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from bot.workspace import inside
from bot.workspace.inside.places import APPLY_PATCH, GIT_SHIM, INDEXES_REFRESHED
from bot.workspace.sandbox.backend import HOME, WORKSPACE, Program
from bot.workspace.sandbox.rootfs import COMMAND, PROGRAMS, gitconfig, python, search_path

_PACKAGES: dict[Program, tuple[str, ...]] = {
    "helper": ("helper", "command"),
    "keeper": ("keeper",),
    "differ": ("differ",),
    "packer": ("packer", "differ"),
}
_HEADER = MAGIC_NUMBER + bytes(12)
"""The rest describes the source, and with none beside it, Python does not look (PEP 552)."""

# Not in the clone's own settings, which older clones and checkpoints would lack.
_CLONE_SETTINGS = f"""\
[remote "origin"]
uploadpack = {COMMAND} git-upload-pack
receivepack = {COMMAND} git-receive-pack
[push]
default = current
"""


def command_line(program: Program) -> list[str]:
    """It must run in the folder `PROGRAMS`."""
    return [str(python()), "-EsSB", "-Xutf8", "-m", f"inside.{program}"]


def program_files(program: Program) -> dict[str, bytes]:
    """Only those that it needs, since each file slows the sandbox's start."""
    files = dict(_compiled())
    for package in _PACKAGES[program]:
        files |= _compiled(package)
    return files


@cache
def command_files() -> dict[str, bytes]:
    """The `forkbot` and `apply_patch` commands, and the settings by which git calls `forkbot`."""
    launcher = _shell_call("inside.command.cli", "main")
    patcher = _shell_call("inside.command.apply_patch", "main")
    settings = f"{PROGRAMS}/clone.gitconfig"
    includes = (
        f'[includeIf "gitdir:{WORKSPACE}/{folder}"]\npath = {settings}\n'
        for folder in (".git", ".git/worktrees/")
    )
    texts = {
        COMMAND: f'#!/bin/sh\nexec {launcher} "$@"\n',
        APPLY_PATCH: f'#!/bin/sh\nexec {patcher} "$@"\n',
        "/etc/gitconfig": gitconfig() + "".join(includes),
        settings: _CLONE_SETTINGS,
    }
    return {path: text.encode() for path, text in texts.items()}


def git_shim(toolchains: Sequence[Path]) -> dict[str, bytes]:
    """Return a `git` that has the indexes refreshed once, and then runs the real one."""
    path = search_path(toolchains)
    git = shutil.which("git", path=path)
    if git is None:
        return {}
    # The caller's variables may point git at another index or repository.
    clean = shlex.join(["/usr/bin/env", "-i", f"PATH={path}", f"HOME={HOME}"])
    refresh = _shell_call("inside.helper.git_indexes", "refresh_once")
    script = (
        "#!/bin/sh\n"
        f"[ -e {INDEXES_REFRESHED} ] || {clean} {refresh} </dev/null\n"
        f'exec {shlex.quote(git)} "$@"\n'
    )
    return {GIT_SHIM: os.fsencode(script)}


def _shell_call(module: str, function: str) -> str:
    """Return a shell command that calls a function of `inside`, from any folder."""
    code = f"import sys; sys.path[:0] = [{PROGRAMS!r}]; import {module}; {module}.{function}()"
    return shlex.join([str(python()), "-ISB", "-Xutf8", "-c", code])


@cache
def _compiled(*package: str) -> dict[str, bytes]:
    files = {}
    for source in resources.files(inside).joinpath(*package).iterdir():
        if source.name.endswith(".py"):
            path = "/".join([PROGRAMS, "inside", *package, source.name])
            code = compile(source.read_bytes(), path, "exec", dont_inherit=True, optimize=0)
            files[f"{path}c"] = _HEADER + marshal.dumps(code)
    return files
