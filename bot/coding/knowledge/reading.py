"""Reads all the instructions and skills that hold for a repository as a whole."""

import posixpath
from collections.abc import Mapping, Sequence

import anyio.to_thread

from bot.agent.messages import Frozen
from bot.coding.knowledge.instructions import Instructions, read_instructions
from bot.coding.knowledge.operator import Operator
from bot.coding.knowledge.skills import FOLDERS, Skill, find_skills, parse_skill
from bot.coding.knowledge.text import Fault, garbled
from bot.coding.output import Mask
from bot.problem import Problem
from bot.workspace.sandbox.protocol import WORKSPACE
from bot.workspace.small_files import Found, Shelf

_MOST_SKILLS = 200
_FAULTS_NAMED = 10


class Knowledge(Frozen):
    operator: Instructions | None = None
    project: Instructions | None = None
    skills: tuple[Skill, ...] = ()
    faults: tuple[Fault, ...] = ()
    outranked: tuple[Fault, ...] = ()
    """The skills that lost their name to another. That is often meant, so it is no fault."""


async def read_knowledge(repository: Shelf, operator: Operator, mask: Mask) -> Knowledge:
    project, project_faults = await read_instructions(repository, "", mask)
    own, own_faults = await operator.instructions(mask)
    paths, path_faults = await find_skills(repository, FOLDERS)
    contents = zip(paths, await repository(paths), strict=True)
    files = {f"{WORKSPACE}/{path}": found for path, found in contents}
    lent, lent_faults = await operator.skill_files()
    skills, broken, outranked = await anyio.to_thread.run_sync(_ranked, files | lent, mask)
    faults = (*project_faults, *own_faults, *path_faults, *lent_faults, *broken)
    return Knowledge(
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
