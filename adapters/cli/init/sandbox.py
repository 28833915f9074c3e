"""The steps of `init` that give the sandbox this machine's toolchains and package mirrors."""

import os
import re
import shutil
import textwrap
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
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

_MANAGERS = ("pyenv", "nvm", "uv", "rustup")
_MAX_ALIAS_HOPS = 5
_IMAGE_HAS_TOOLCHAINS = "With [kubernetes], threads get their toolchains from the pods' image."


@dataclass(frozen=True)
class Toolchain:
    """The folder of one version that a version manager has installed.

    It is never the manager's own folder, which has shims that need a home folder to work, and may
    hold a registry's token.
    """

    manager: str
    folder: Path
    program: Path | None = None
    """A program that has no folder to itself, and so must be copied into `bin` of `folder`."""


def set_up_toolchains(interview: Interview) -> None:
    """Check that a sandbox starts, and offer each installed toolchain that the settings lack."""
    draft, wanted = interview.draft, set(interview.options.toolchains)
    in_pods = draft.original.settings.kubernetes is not None
    if in_pods and wanted - {"none"}:
        raise Problem(f"Leave out --toolchain. {_IMAGE_HAS_TOOLCHAINS}")
    found = [] if in_pods else list(find_toolchains())
    if missing := wanted - {"all", "none", *(toolchain.manager for toolchain in found)}:
        names = ", ".join(_MANAGERS)
        raise Problem(f"Found no toolchain `{min(missing)}`. --toolchain looks for {names}.")
    sandbox_starts = False

    async def try_sandbox() -> list[Finding]:
        nonlocal sandbox_starts
        try:
            findings = [finding async for finding in check_bare_sandbox()]
        except Problem as problem:
            return [Finding("warning", str(problem))]
        sandbox_starts = True
        return findings

    interview.verify("the sandbox", try_sandbox)
    if in_pods:
        interview.console.print(_IMAGE_HAS_TOOLCHAINS)
    listed = {folder.expanduser() for folder in draft.original.settings.sandbox.toolchains}
    folders: list[str] = []
    for toolchain in found:
        if toolchain.folder in listed or not _is_wanted(interview, toolchain):
            continue
        check = partial(_try_toolchain, draft.original, toolchain)
        if not sandbox_starts or interview.verify("the toolchain", check):
            folders.append(str(toolchain.folder))
            if toolchain.program:
                draft.copies[toolchain.folder / "bin" / toolchain.manager] = toolchain.program
    if folders:
        draft.set(("sandbox", "toolchains"), folders)


def _is_wanted(interview: Interview, toolchain: Toolchain) -> bool:
    if wanted := interview.options.toolchains:
        return "all" in wanted or toolchain.manager in wanted
    what = f"a copy of {toolchain.program}" if toolchain.program else toolchain.folder
    if interview.can_ask:
        return interview.confirm(f"Mount {what} read-only?", default=True)
    interview.console.print(f"To mount {what}, give --toolchain {toolchain.manager}.")
    return False


async def _try_toolchain(config: Config, toolchain: Toolchain) -> list[Finding]:
    """Run a toolchain in a sandbox that has no other, and raise a `Problem` if that fails."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch) if toolchain.program else toolchain.folder
        if toolchain.program:
            (folder / "bin").mkdir()
            shutil.copy(toolchain.program, folder / "bin" / toolchain.manager)
        finding = await check_toolchain(trial_workspace(config.with_toolchains([folder])), folder)
    if finding.level == "failure":
        raise Problem(finding.text)
    return [finding]


def find_toolchains() -> Iterator[Toolchain]:
    """Yield the version that each manager uses by default, or else its newest."""
    pyenv, nvm = _manager_folder("PYENV_ROOT", "~/.pyenv"), _manager_folder("NVM_DIR", "~/.nvm")
    rustup = _manager_folder("RUSTUP_HOME", "~/.rustup")
    uv = _manager_folder("UV_PYTHON_INSTALL_DIR", platformdirs.user_data_path("uv") / "python")
    node = _default_node(nvm).removeprefix("v")
    for manager, versions, program, default in (
        ("pyenv", pyenv / "versions", "python3", _first_word(pyenv / "version")),
        ("nvm", nvm / "versions/node", "node", f"v{node}"),
        ("uv", uv, "python3", "cpython"),
        ("rustup", rustup / "toolchains", "cargo", _default_rust(rustup)),
    ):
        if folder := _best_version(versions, program, default):
            yield Toolchain(manager, folder)
    # uv's installer puts uv in ~/.local/bin, and ~/.local is far too much to show a model.
    if (found := shutil.which("uv")) and not (real := Path(found).resolve()).is_relative_to("/usr"):
        yield Toolchain("uv", platformdirs.user_data_path("forkbot-toolchains") / "uv", real)


def _best_version(versions: Path, program: str, default: str) -> Path | None:
    """Return the folder under `versions` that has the program and best matches the default."""

    def rank(folder: Path) -> tuple[bool, bool, bool, list[int]]:
        starts_with_default = folder.name.startswith((f"{default}.", f"{default}-"))
        is_plain = folder.name[0].isdigit()  # 3.12.1 comes before miniconda3-24.1.
        numbers = [*map(int, re.findall(r"\d+", folder.name))]
        return folder.name == default, starts_with_default, is_plain, numbers

    folders = (path.parents[1] for path in versions.glob(f"*/bin/{program}"))
    return max(folders, key=rank, default=None)


def _manager_folder(variable: str, default: str | Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def _first_word(file: Path) -> str:
    with suppress(OSError, ValueError, IndexError):
        return file.read_text().split()[0]
    return ""


def _default_node(nvm: Path) -> str:
    """Follow nvm's aliases to a version, as in default → lts/* → lts/iron → v20.1.0."""
    name = "default"
    for _ in range(_MAX_ALIAS_HOPS):
        name = _first_word(nvm / "alias" / name) or name
    return name


def _default_rust(rustup: Path) -> str:
    with suppress(OSError, ValueError, KeyError):
        return str(tomllib.loads((rustup / "settings.toml").read_text())["default_toolchain"])
    return "stable"


def set_up_mirrors(interview: Interview) -> None:
    """Offer the settings for this machine's package mirrors that forkbot.toml lacks."""
    draft, console, wanted = interview.draft, interview.console, interview.options.mirrors
    if wanted is False:
        console.print("They are left out.")
        return
    console.show_status("looking")
    found = find_mirrors()
    missing = found.missing_from(draft.original.settings.sandbox)
    for warning in found.warnings:
        console.print_finding(Finding("warning", warning))
    if not missing:
        console.print("The settings have this machine's." if found.settings else "None was found.")
        return
    listing = textwrap.indent(format_settings(missing), "  ")
    console.print(f"This machine's package managers use:\n{listing}")
    if not (wanted or interview.can_ask):
        console.print("To use these in the sandbox, give --mirrors.")
    elif wanted or interview.confirm("Use these in the sandbox, and allow them?", default=True):
        for key, value in missing.items():
            draft.set(key, value)
        _allow_download_hosts(interview)


def _allow_download_hosts(interview: Interview) -> None:
    """Try the mirrors, and offer to allow the other hosts on which they keep their files."""
    draft, hosts, key = interview.draft, list[str](), ("sandbox", "allow_hosts")

    async def try_each() -> list[Finding]:
        report = await try_mirrors(draft.to_config())
        hosts.extend(report.download_hosts)
        return report.findings

    interview.verify("the mirrors", try_each)
    if hosts:
        interview.console.print(f"They keep their files on {', '.join(hosts)}.")
        if interview.options.mirrors or interview.confirm("Allow that too?", default=True):
            listed = draft.settings.get(key)
            draft.set(key, [*listed, *hosts] if isinstance(listed, list) else hosts)
