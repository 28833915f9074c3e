"""The step for the sandbox: whether it starts, and which toolchains it gets."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from adapters.cli.doctor.host import check_sandbox_alone, check_toolchain, rehearsal_of
from adapters.cli.init.installed import MANAGERS, Toolchain, installed
from adapters.cli.init.interview import Interview
from adapters.cli.settings.loading import Setup
from adapters.findings import Finding
from bot.problem import Problem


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
            findings = [finding async for finding in check_sandbox_alone()]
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
    interview.screen.say(f"To mount {what}, give --toolchain {toolchain.manager}.")
    return False


async def _try(setup: Setup, toolchain: Toolchain) -> list[Finding]:
    with TemporaryDirectory() as stage:
        folder = Path(stage) if toolchain.program else toolchain.folder
        if toolchain.program:
            (folder / "bin").mkdir()
            shutil.copy(toolchain.program, folder / "bin" / toolchain.manager)
        sandbox = setup.settings.sandbox.model_copy(update={"toolchains": (folder,)})
        alone = replace(setup, settings=setup.settings.model_copy(update={"sandbox": sandbox}))
        finding = await check_toolchain(rehearsal_of(alone), folder)
    if finding.level == "failure":
        raise Problem(finding.text)
    return [finding]
