"""Finds the toolchains of pyenv, nvm, uv and rustup.

Each is the folder of one version. A manager's own folder has shims that need a home folder to
work, and may hold a registry's token.

The step for the sandbox: whether it starts, and which toolchains it gets.

The step that carries this machine's package mirrors into the sandbox.
"""

import os
import re
import shutil
import textwrap
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

from adapters.cli.doctor.checks import check_bare_sandbox, check_toolchain, trial_workspace
from adapters.cli.doctor.mirrors import format_settings, try_mirrors
from adapters.cli.host_mirrors import find_mirrors
from adapters.cli.init.questions import Interview
from adapters.cli.settings import Config
from adapters.findings import Finding
from bot.problem import Problem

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


def set_up(interview: Interview) -> None:
    draft, wanted = interview.draft, set(interview.flags.toolchains)
    found = list(installed())
    if missing := wanted - {"all", "none", *(toolchain.manager for toolchain in found)}:
        names = ", ".join(MANAGERS)
        raise Problem(f"Found no toolchain `{min(missing)}`. --toolchain looks for {names}.")
    works = False

    async def try_sandbox() -> list[Finding]:
        nonlocal works
        try:
            findings = [finding async for finding in check_bare_sandbox()]
        except Problem as problem:
            return [Finding("warning", str(problem))]
        works = True
        return findings

    interview.passes("the sandbox", try_sandbox)
    listed = {folder.expanduser() for folder in draft.base.settings.sandbox.toolchains}
    folders: list[str] = []
    for toolchain in found:
        if toolchain.folder in listed or not _is_wanted(interview, toolchain):
            continue
        if not works or interview.passes("the toolchain", partial(_try, draft.base, toolchain)):
            folders.append(str(toolchain.folder))
            if toolchain.program:
                draft.copies[toolchain.folder / "bin" / toolchain.manager] = toolchain.program
    if folders:
        draft.set(("sandbox", "toolchains"), folders)


def _is_wanted(interview: Interview, toolchain: Toolchain) -> bool:
    if wanted := interview.flags.toolchains:
        return "all" in wanted or toolchain.manager in wanted
    what = f"a copy of {toolchain.program}" if toolchain.program else toolchain.folder
    if interview.can_ask:
        return interview.confirm(f"Mount {what} read-only?", default=True)
    interview.screen.print(f"To mount {what}, give --toolchain {toolchain.manager}.")
    return False


async def _try(setup: Config, toolchain: Toolchain) -> list[Finding]:
    with TemporaryDirectory() as stage:
        folder = Path(stage) if toolchain.program else toolchain.folder
        if toolchain.program:
            (folder / "bin").mkdir()
            shutil.copy(toolchain.program, folder / "bin" / toolchain.manager)
        sandbox = setup.settings.sandbox.model_copy(update={"toolchains": (folder,)})
        alone = replace(setup, settings=setup.settings.model_copy(update={"sandbox": sandbox}))
        finding = await check_toolchain(trial_workspace(alone), folder)
    if finding.level == "failure":
        raise Problem(finding.text)
    return [finding]


def set_up_mirrors(interview: Interview) -> None:
    draft, screen, wanted = interview.draft, interview.screen, interview.flags.mirrors
    if wanted is False:
        screen.print("They are left out.")
        return
    screen.show_status("looking")
    found = find_mirrors()
    lacking = found.missing_from(draft.base.settings.sandbox)
    for remark in found.remarks:
        screen.print_finding(Finding("warning", remark))
    if not lacking:
        screen.print("The settings have this machine's." if found.settings else "None was found.")
        return
    screen.print(
        f"This machine's package managers use:\n{textwrap.indent(format_settings(lacking), '  ')}"
    )
    if not (wanted or interview.can_ask):
        screen.print("To use these in the sandbox, give --mirrors.")
    elif wanted or interview.confirm("Use these in the sandbox, and allow them?", default=True):
        for key, value in lacking.items():
            draft.set(key, value)
        _allow_further_hosts(interview)


def _allow_further_hosts(interview: Interview) -> None:
    """A mirror may keep its files on another host, which only its answers show."""
    draft, further, key = interview.draft, list[str](), ("sandbox", "allow_hosts")

    async def try_each() -> list[Finding]:
        survey = await try_mirrors(draft.setup)
        further.extend(survey.further_hosts)
        return survey.findings

    interview.passes("the mirrors", try_each)
    if further:
        interview.screen.print(f"They keep their files on {', '.join(further)}.")
        if interview.flags.mirrors or interview.confirm("Allow that too?", default=True):
            draft.set(key, [*draft.settings.get(key, ()), *further])
