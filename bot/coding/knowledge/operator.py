"""The `[knowledge]` table, and the operator's files that it names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio.to_thread
from pydantic import Field

from bot.coding.knowledge.instructions import MAX_CHARACTERS, Instructions
from bot.coding.knowledge.skills import find_skills
from bot.coding.knowledge.text import Fault, garbled, text_of
from bot.coding.output import Mask
from bot.problem import Problem
from bot.settings import Table
from bot.workspace.sandbox.protocol import SKILLS, Mount
from bot.workspace.sandbox.toolchains import exposed_by
from bot.workspace.small_files import Found, on_host

_SETTING = "knowledge.instructions"


class KnowledgeSettings(Table):
    instructions: str | None = Field(default=None, min_length=1)
    """A file of instructions for every repository."""
    skills: str | None = Field(default=None, min_length=1)
    """A folder of skills for every repository."""


@dataclass(frozen=True)
class Operator:
    """Reads the files anew each time, so that a change needs no restart."""

    instructions_file: Path | None = None
    skills_folder: Path | None = None
    hidden: Sequence[Path] = ()
    """What no skill's folder may hold or lie in."""

    def check(self) -> None:
        file, folder = self.instructions_file, self.skills_folder
        if file and not (os.access(file, os.R_OK) and file.is_file()):
            raise Problem(
                f"`{_SETTING}` names {file}, which is not a file that forkbot can read. "
                "Create it, or mend the setting."
            )
        if folder and not (os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()):
            raise Problem(
                f"`knowledge.skills` names {folder}, which is not a folder that forkbot can read. "
                "Create it, or mend the setting."
            )
        if folder and (secret := exposed_by(folder.resolve(), self.hidden)):
            raise Problem(
                f"`knowledge.skills` names {folder}, which overlaps {secret}. "
                "Give the skills a folder of their own."
            )

    async def instructions(self, mask: Mask) -> tuple[Instructions | None, list[Fault]]:
        if (file := self.instructions_file) is None:
            return None, []
        [found] = await on_host(file.parent, [file.name])
        try:
            text = text_of(found, mask)
        except Problem as problem:
            return None, [Fault(path=_SETTING, reason=str(problem))]
        if not text.strip():
            return None, []
        instructions = Instructions.of(_SETTING, text, MAX_CHARACTERS, "The rest is cut.")
        return instructions, garbled(_SETTING, found)

    async def skill_files(self) -> tuple[dict[str, Found], list[Fault]]:
        """Each SKILL.md, by its path in the sandbox."""
        if self.skills_folder is None:
            return {}, []
        files, faults = await self._find(self.skills_folder)
        contents = await on_host(self.skills_folder, [*files])
        return {f"{SKILLS}/{f}": found for f, found in zip(files, contents, strict=True)}, faults

    async def mounts(self) -> list[Mount]:
        """One for each skill, so that links are followed and nothing beside the skills shows."""
        if self.skills_folder is None:
            return []
        files, _ = await self._find(self.skills_folder)
        return [Mount(real, str(Path(SKILLS, file).parent)) for file, real in files.items()]

    async def _find(self, root: Path) -> tuple[dict[str, Path], list[Fault]]:
        """The real folder of each SKILL.md that a sandbox may see."""
        files, faults = await find_skills(partial(on_host, root), [""])
        usable = {}

        def vet() -> None:
            for file in files:
                real = (root / file).parent.resolve()
                if reason := self._objection(real, real / Path(file).name):
                    faults.append(Fault(path=file, reason=reason))
                else:
                    usable[file] = real

        await anyio.to_thread.run_sync(vet)
        if not root.is_dir():
            faults.append(Fault(path="", reason="the folder in `knowledge.skills` is gone"))
        return usable, [Fault(path=str(Path(SKILLS, f.path)), reason=f.reason) for f in faults]

    def _objection(self, folder: Path, file: Path) -> str | None:
        if exposed_by(folder, self.hidden):
            return "its folder overlaps forkbot's settings, its data or a store of credentials"
        if file.is_symlink() and (
            file.readlink().is_absolute() or folder not in Path(os.path.realpath(file)).parents
        ):
            return "it is a link that the sandbox cannot follow. Link the whole folder instead"
        return None
