"""The programs in `inside`, as files for a sandbox.

They travel as copies, so that the bot's source is never mounted, and compiled, since a sandbox
could not keep what it compiles.
"""

import marshal
import shlex
from functools import cache
from importlib import resources
from importlib.util import MAGIC_NUMBER

from bot.workspace import inside
from bot.workspace.sandbox.protocol import WORKSPACE, Program
from bot.workspace.sandbox.system import COMMAND, GITCONFIG, PROGRAMS, python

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
    """The `forkbot` command, and the settings by which git calls it for the clone alone."""
    start = f"import sys; sys.path[:0] = [{PROGRAMS!r}]; from inside.command import cli; cli.main()"
    launcher = shlex.join([str(python()), "-ISB", "-Xutf8", "-c", start])
    settings = f"{PROGRAMS}/clone.gitconfig"
    includes = (
        f'[includeIf "gitdir:{WORKSPACE}/{folder}"]\npath = {settings}\n'
        for folder in (".git", ".git/worktrees/")
    )
    texts = {
        COMMAND: f'#!/bin/sh\nexec {launcher} "$@"\n',
        "/etc/gitconfig": GITCONFIG + "".join(includes),
        settings: _CLONE_SETTINGS,
    }
    return {path: text.encode() for path, text in texts.items()}


@cache
def _compiled(*package: str) -> dict[str, bytes]:
    files = {}
    for source in resources.files(inside).joinpath(*package).iterdir():
        if source.name.endswith(".py"):
            path = "/".join([PROGRAMS, "inside", *package, source.name])
            code = compile(source.read_bytes(), path, "exec", dont_inherit=True, optimize=0)
            files[f"{path}c"] = _HEADER + marshal.dumps(code)
    return files
