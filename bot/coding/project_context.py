"""The `[knowledge]` table, and the operator's files that it names.

Reads all the instructions and skills that hold for a repository as a whole.

How one reading of the instructions and skills differs from another.
"""

import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import anyio.to_thread
from pydantic import Field

from bot.agent.messages import Frozen
from bot.coding.instructions import (
    MAX_CHARACTERS,
    Fault,
    Instructions,
    garbled,
    read_instructions,
    text_of,
)
from bot.coding.output import Mask
from bot.coding.skills import FOLDERS, Skill, find_skills, parse_skill
from bot.problem import Problem
from bot.settings import Table
from bot.workspace.files import FileReader, Found, on_host
from bot.workspace.sandbox.backend import SKILLS, WORKSPACE, Mount
from bot.workspace.sandbox.rootfs import exposed_by

_SETTING = "knowledge.instructions"


class KnowledgeSettings(Table):
    instructions: str | None = Field(default=None, min_length=1)
    """A file of instructions for every repository."""
    skills: str | None = Field(default=None, min_length=1)
    """A folder of skills for every repository."""


@dataclass(frozen=True)
class OperatorFiles:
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


_MOST_SKILLS = 200
_FAULTS_NAMED = 10


class ProjectContext(Frozen):
    operator: Instructions | None = None
    project: Instructions | None = None
    skills: tuple[Skill, ...] = ()
    faults: tuple[Fault, ...] = ()
    outranked: tuple[Fault, ...] = ()
    """The skills that lost their name to another. That is often meant, so it is no fault."""


async def read_knowledge(
    repository: FileReader, operator: OperatorFiles, mask: Mask
) -> ProjectContext:
    project, project_faults = await read_instructions(repository, "", mask)
    own, own_faults = await operator.instructions(mask)
    paths, path_faults = await find_skills(repository, FOLDERS)
    contents = zip(paths, await repository(paths), strict=True)
    files = {f"{WORKSPACE}/{path}": found for path, found in contents}
    lent, lent_faults = await operator.skill_files()
    skills, broken, outranked = await anyio.to_thread.run_sync(_ranked, files | lent, mask)
    faults = (*project_faults, *own_faults, *path_faults, *lent_faults, *broken)
    return ProjectContext(
        operator=own,
        project=project,
        skills=tuple(skills),
        faults=tuple(Fault(path=mask(f.path), reason=mask(f.reason)) for f in faults),
        outranked=tuple(outranked),
    )


def naming_faults(faults: Sequence[Fault]) -> list[str]:
    more = len(faults) - _FAULTS_NAMED
    return [*map(str, faults[:_FAULTS_NAMED]), *([f"Skipped {more} more."] if more > 0 else [])]


def _ranked(files: Mapping[str, Found], mask: Mask) -> tuple[list[Skill], list[Fault], list[Fault]]:
    """The skills, the broken files, and the skills whose name an earlier one has."""
    skills: dict[str, Skill] = {}
    broken, outranked, seen = [], [], set()
    for path, found in files.items():
        shown = mask(path.removeprefix(f"{WORKSPACE}/"))
        twin = posixpath.basename(posixpath.dirname(path)), repr(found)
        if twin in seen:  # by way of a link, or a copy
            continue
        seen.add(twin)
        if len(skills) == _MOST_SKILLS:
            reason = f"it and those after it are past the limit of {_MOST_SKILLS} skills"
            broken.append(Fault(path=shown, reason=reason))
            break
        try:
            skill = parse_skill(path, found, mask)
        except Problem as problem:
            broken.append(Fault(path=shown, reason=str(problem)))
            continue
        broken += garbled(shown, found)
        if skills.setdefault(skill.name.lower(), skill).digest != skill.digest:
            outranked.append(Fault(path=shown, reason=f"another `{skill.name}` comes first"))
    return [skills[name] for name in sorted(skills)], broken, outranked


How = Literal["new", "changed", "gone"]


@dataclass(frozen=True)
class Change:
    how: How
    what: Instructions | Skill
    """As it is now or, if it is gone, as it was."""


def changes(old: ProjectContext, new: ProjectContext) -> list[Change]:
    return [
        *_between(old.operator, new.operator),
        *_between(old.project, new.project),
        *skill_changes(old.skills, new.skills),
    ]


def skill_changes(old: Iterable[Skill], new: Iterable[Skill]) -> list[Change]:
    was, now = ({skill.name: skill for skill in skills} for skills in (old, new))
    return [c for name in sorted(was | now) for c in _between(was.get(name), now.get(name))]


def _between(old: Instructions | Skill | None, new: Instructions | Skill | None) -> list[Change]:
    if old and new:
        return [] if (old.path, old.digest) == (new.path, new.digest) else [Change("changed", new)]
    if new:
        return [Change("new", new)]
    return [Change("gone", old)] if old else []
