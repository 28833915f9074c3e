"""Gathers the instructions and skills that apply to a whole repository, and compares two readings.

They come from the repository itself, and from the operator's files that the `[knowledge]` table
names.
"""

import os
import posixpath
import stat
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
    FileReader,
    Instructions,
    SkippedFile,
    decode_text,
    encoding_faults,
    read_instructions,
)
from bot.coding.output import Mask
from bot.coding.skills import SKILL_FOLDERS, Skill, find_skills, parse_skill
from bot.disk import exposed_by
from bot.problem import Problem
from bot.settings import Table
from bot.workspace.api import (
    DANGLING,
    MAX_LOOK_BYTES,
    SKILLS,
    WORKSPACE,
    Found,
    Listing,
    Unreadable,
)

_INSTRUCTIONS_KEY = "knowledge.instructions"
_MAX_SKILLS = 200
_MAX_FAULTS_SHOWN = 10

ChangeKind = Literal["new", "changed", "gone"]


class KnowledgeSettings(Table):
    instructions: str | None = Field(default=None, min_length=1)
    """A file of instructions for every repository."""
    skills: str | None = Field(default=None, min_length=1)
    """A folder of skills for every repository."""


class ProjectContext(Frozen):
    """One reading of the operator's instructions, the repository's, and the skills of both."""

    operator: Instructions | None = None
    project: Instructions | None = None
    skills: tuple[Skill, ...] = ()
    faults: tuple[SkippedFile, ...] = ()
    outranked: tuple[SkippedFile, ...] = ()
    """The skills hidden by an earlier one of the same name, which is often on purpose."""


@dataclass(frozen=True)
class OperatorFiles:
    """The operator's instructions and skills on the host.

    The files are read anew each time, so that a change needs no restart.
    """

    instructions_file: Path | None = None
    skills_folder: Path | None = None
    hidden: Sequence[Path] = ()
    """Private paths, which no skill's folder may contain or lie in."""

    def check(self) -> None:
        """Raise a `Problem` if a path cannot be read, or if the skills overlap a hidden path."""
        file, folder = self.instructions_file, self.skills_folder
        if file and not (os.access(file, os.R_OK) and file.is_file()):
            raise Problem(
                f"`{_INSTRUCTIONS_KEY}` names {file}, which is not a file that forkbot can read. "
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

    async def instructions(self, mask: Mask) -> tuple[Instructions | None, list[SkippedFile]]:
        """Return the operator's instructions, if there are any, and what was skipped."""
        if (file := self.instructions_file) is None:
            return None, []
        [found] = await _look_on_host(file.parent, [file.name])
        try:
            text = decode_text(found, mask)
        except Problem as problem:
            return None, [SkippedFile(path=_INSTRUCTIONS_KEY, reason=str(problem))]
        if not text.strip():
            return None, []
        instructions = Instructions.from_text(
            _INSTRUCTIONS_KEY, text, MAX_CHARACTERS, "The rest is cut."
        )
        return instructions, encoding_faults(_INSTRUCTIONS_KEY, found)

    async def skill_files(self) -> tuple[dict[str, Found], list[SkippedFile]]:
        """Return the content of each SKILL.md by its path in the sandbox, and what was skipped."""
        if self.skills_folder is None:
            return {}, []
        files, faults = await self._find_skills(self.skills_folder)
        contents = await _look_on_host(self.skills_folder, [*files])
        return {f"{SKILLS}/{f}": found for f, found in zip(files, contents, strict=True)}, faults

    async def skill_folders(self) -> dict[str, Path]:
        """Return the real folder of each skill, by its path in a sandbox.

        Each is mounted by itself, so that links are followed and nothing beside the skills shows.
        """
        if self.skills_folder is None:
            return {}
        files, _ = await self._find_skills(self.skills_folder)
        return {str(Path(SKILLS, file).parent): real for file, real in files.items()}

    async def _find_skills(self, root: Path) -> tuple[dict[str, Path], list[SkippedFile]]:
        """Return the real folder of each SKILL.md that a sandbox may see, and what was skipped."""
        files, faults = await find_skills(partial(_look_on_host, root), [""])
        usable = {}

        def check_folders() -> None:
            for file in files:
                real = (root / file).parent.resolve()
                if reason := self._reason_to_skip(real, real / Path(file).name):
                    faults.append(SkippedFile(path=file, reason=reason))
                else:
                    usable[file] = real

        await anyio.to_thread.run_sync(check_folders)
        if not root.is_dir():
            faults.append(SkippedFile(path="", reason="the folder in `knowledge.skills` is gone"))
        return usable, [
            SkippedFile(path=str(Path(SKILLS, f.path)), reason=f.reason) for f in faults
        ]

    def _reason_to_skip(self, folder: Path, file: Path) -> str | None:
        if exposed_by(folder, self.hidden):
            return "its folder overlaps forkbot's settings, its data or a store of credentials"
        if file.is_symlink() and (
            file.readlink().is_absolute() or folder not in Path(os.path.realpath(file)).parents
        ):
            return "it is a link that the sandbox cannot follow. Link the whole folder instead"
        return None


async def read_project_context(
    repository: FileReader, operator: OperatorFiles, mask: Mask
) -> ProjectContext:
    """Read all the instructions and skills. The repository's skills outrank the operator's."""
    project, project_faults = await read_instructions(repository, "", mask)
    operator_instructions, operator_faults = await operator.instructions(mask)
    paths, path_faults = await find_skills(repository, SKILL_FOLDERS)
    contents = zip(paths, await repository(paths), strict=True)
    files = {f"{WORKSPACE}/{path}": found for path, found in contents}
    operator_skills, operator_skill_faults = await operator.skill_files()
    skills, broken, outranked = await anyio.to_thread.run_sync(
        _parse_skills, files | operator_skills, mask
    )
    faults = (*project_faults, *operator_faults, *path_faults, *operator_skill_faults, *broken)
    return ProjectContext(
        operator=operator_instructions,
        project=project,
        skills=tuple(skills),
        faults=tuple(SkippedFile(path=mask(f.path), reason=mask(f.reason)) for f in faults),
        outranked=tuple(outranked),
    )


def _parse_skills(
    files: Mapping[str, Found], mask: Mask
) -> tuple[list[Skill], list[SkippedFile], list[SkippedFile]]:
    """Return the skills, the broken files, and the skills whose name an earlier one has."""
    skills: dict[str, Skill] = {}
    broken, outranked, seen = [], [], set()
    for path, found in files.items():
        shown = mask(path.removeprefix(f"{WORKSPACE}/"))
        identity = posixpath.basename(posixpath.dirname(path)), repr(found)
        if identity in seen:  # the same skill again, through a link or as a copy
            continue
        seen.add(identity)
        if len(skills) == _MAX_SKILLS:
            reason = f"it and those after it are past the limit of {_MAX_SKILLS} skills"
            broken.append(SkippedFile(path=shown, reason=reason))
            break
        try:
            skill = parse_skill(path, found, mask)
        except Problem as problem:
            broken.append(SkippedFile(path=shown, reason=str(problem)))
            continue
        broken += encoding_faults(shown, found)
        if skills.setdefault(skill.name.lower(), skill).digest != skill.digest:
            outranked.append(SkippedFile(path=shown, reason=f"another `{skill.name}` comes first"))
    return [skills[name] for name in sorted(skills)], broken, outranked


def describe_faults(faults: Sequence[SkippedFile]) -> list[str]:
    """Return a line for each of the first few skipped files, and one that counts the rest."""
    more = len(faults) - _MAX_FAULTS_SHOWN
    return [*map(str, faults[:_MAX_FAULTS_SHOWN]), *([f"Skipped {more} more."] if more > 0 else [])]


@dataclass(frozen=True)
class ContextChange:
    """One difference between two readings of the project context."""

    how: ChangeKind
    what: Instructions | Skill
    """The instructions or the skill as it is now or, if it is gone, as it was."""


def changes(old: ProjectContext, new: ProjectContext) -> list[ContextChange]:
    """Return the instructions and skills that are new, changed or gone."""
    return [
        *_compare(old.operator, new.operator),
        *_compare(old.project, new.project),
        *skill_changes(old.skills, new.skills),
    ]


def skill_changes(old: Iterable[Skill], new: Iterable[Skill]) -> list[ContextChange]:
    """Return the skills that are new, changed or gone, sorted by name."""
    was, now = ({skill.name: skill for skill in skills} for skills in (old, new))
    return [c for name in sorted(was | now) for c in _compare(was.get(name), now.get(name))]


def _compare(
    old: Instructions | Skill | None, new: Instructions | Skill | None
) -> list[ContextChange]:
    if old and new:
        return (
            []
            if (old.path, old.digest) == (new.path, new.digest)
            else [ContextChange("changed", new)]
        )
    if new:
        return [ContextChange("new", new)]
    return [ContextChange("gone", old)] if old else []


async def _look_on_host(folder: Path, paths: Sequence[str]) -> list[Found]:
    """Return what is at each path below a folder of the host, as `Workspace.look` would."""
    return await anyio.to_thread.run_sync(lambda: [_look(folder / path) for path in paths])


def _look(path: Path) -> Found:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            with os.scandir(path) as entries:
                return Listing(
                    sorted(e.name + "/" * (e.is_symlink() or e.is_dir()) for e in entries)
                )
        if not stat.S_ISREG(mode):
            return Unreadable("it is not a regular file")
        with path.open("rb") as file:
            return file.read(MAX_LOOK_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return DANGLING if path.is_symlink() else None
    except OSError as error:
        return Unreadable(f"it cannot be read ({error.strerror})")
