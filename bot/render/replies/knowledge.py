"""The list of skills, and what a reload found, as plain text for people."""

from collections.abc import Sequence

from bot.coding.knowledge.changes import Change
from bot.coding.knowledge.reading import Knowledge, naming_faults
from bot.coding.knowledge.skills import FOLDERS, Skill
from bot.coding.knowledge.text import Fault
from bot.render.phrases import clip, inert, naming

_DESCRIBED = 30
_DESCRIPTION_WIDTH = 120


def skill_list(knowledge: Knowledge) -> str:
    first, rest = knowledge.skills[:_DESCRIBED], knowledge.skills[_DESCRIBED:]
    lines = [
        "Run a skill with `!skill NAME [TEXT]`."
        if first
        else f"There is no skill here. One is a `NAME/SKILL.md` in any of {naming(FOLDERS)}.",
        *(f"`{skill.name}` {clip(skill.description, _DESCRIPTION_WIDTH)}" for skill in first),
    ]
    if rest:
        lines.append(f"Also: {', '.join(f'`{skill.name}`' for skill in rest)}.")
    return inert("\n".join([*lines, *naming_faults([*knowledge.faults, *knowledge.outranked])]))


def reload_report(
    person: str, changes: Sequence[Change], folders: Sequence[str], faults: Sequence[Fault]
) -> str:
    lines = []
    for how in ("new", "changed", "gone"):
        things = [change.what for change in changes if change.how == how]
        if paths := [thing.path for thing in things if not isinstance(thing, Skill)]:
            lines.append(f"Instructions {how}: {naming(paths)}.")
        if names := [thing.name for thing in things if isinstance(thing, Skill)]:
            lines.append(f"Skills {how}: {naming(names)}.")
    if folders:
        lines.append(f"Instructions changed in: {naming([f'{folder}/' for folder in folders])}.")
    outcome = "This holds from the next run on." if lines else "Nothing has changed."
    heading = f"{person} reloaded the instructions and skills. {outcome}"
    return inert("\n".join([heading, *lines, *naming_faults(faults)]))
