"""Packs the programs in `inside` as files for a sandbox.

They travel as copies, so that the bot's source is never mounted. They are compiled, since a sandbox
could not keep what it compiles, and zipped, since each further file slows the sandbox's start.
"""

import io
import marshal
import os
import shlex
import shutil
from collections.abc import Sequence
from functools import cache
from importlib import resources
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from zipfile import ZipFile

from bot.workspace import inside
from bot.workspace.api import HOME, WORKSPACE
from bot.workspace.inside.protocol import (
    APPLY_PATCH,
    ARCHIVE,
    GIT_SHIM,
    INDEXES_REFRESHED,
    python_command,
)
from bot.workspace.sandbox.backend import Program
from bot.workspace.sandbox.rootfs import COMMAND, PROGRAMS, gitconfig, python, search_path

_PYC_HEADER = MAGIC_NUMBER + bytes(12)
"""The zeros would describe the source, but Python checks them only if the source is there."""

# These are not in the clone's own settings, because older clones and checkpoints would lack them.
_CLONE_SETTINGS = f"""\
[remote "origin"]
uploadpack = {COMMAND} git-upload-pack
receivepack = {COMMAND} git-receive-pack
[push]
default = current
"""


def command_line(program: Program) -> list[str]:
    """Return the command that starts a program, in a sandbox that has its `program_files`."""
    return python_command(str(python()), f"{program}.main", "main")


@cache
def program_files(program: Program) -> dict[str, bytes]:
    """Return the archive with a program's own package and the shared modules, by its path."""
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for package in ((), (program,)):
            for source in resources.files(inside).joinpath(*package).iterdir():
                if source.name.endswith(".py"):
                    name = "/".join(["inside", *package, source.name])
                    code = compile(source.read_bytes(), name, "exec", dont_inherit=True, optimize=0)
                    with archive.open(f"{name}c", "w") as file:
                        file.write(_PYC_HEADER + marshal.dumps(code))
    return {ARCHIVE: buffer.getvalue()}


@cache
def command_files() -> dict[str, bytes]:
    """Return the `forkbot` and `apply_patch` commands, and the settings that point git at one."""
    forkbot = _shell_command("tool_server.cli", "main")
    apply_patch = _shell_command("tool_server.apply_patch", "main")
    settings = f"{PROGRAMS}/clone.gitconfig"
    includes = (
        f'[includeIf "gitdir:{WORKSPACE}/{folder}"]\npath = {settings}\n'
        for folder in (".git", ".git/worktrees/")
    )
    texts = {
        COMMAND: f'#!/bin/sh\nexec {forkbot} "$@"\n',
        APPLY_PATCH: f'#!/bin/sh\nexec {apply_patch} "$@"\n',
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
    refresh, for_reading = (
        f"{clean} {_shell_command('tool_server.git_repair', function)} </dev/null"
        for function in ("refresh_indexes_once", "refresh_indexes_for_reading")
    )
    # `status` need not wait for the refresh: it reads each file in doubt, and can be told to note
    # nothing in the index. The commands before it do not use the files' statuses at all.
    script = f"""\
#!/bin/sh
[ -e {INDEXES_REFRESHED} ] || case $1 in
    log | show | blame | grep | branch | remote | rev-list | rev-parse | tag) ;;
    status) {for_reading} || export GIT_OPTIONAL_LOCKS=0 ;;
    *) {refresh} ;;
esac
exec {shlex.quote(git)} "$@"
"""
    return {GIT_SHIM: os.fsencode(script)}


def _shell_command(module: str, function: str) -> str:
    return shlex.join(python_command(str(python()), module, function))
