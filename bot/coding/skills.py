"""Skills in the Agent Skills format: finding them on a shelf, and reading one."""

import posixpath
import re
from collections.abc import Sequence

from bot.agent.messages import Frozen
from bot.coding.instructions import Fault, digest, text_of
from bot.coding.output import Mask
from bot.problem import Problem
from bot.workspace.files import DANGLING, FileReader, Found, Listing, Unreadable

FOLDERS = tuple(
    f".{agent}/skills"
    for agent in ("agents", "claude", "tau", "codex", "cursor", "gemini", "github")
)
"""A repository's. Of two skills with one name, the one in the earlier folder wins."""
MAX_DESCRIPTION = 1024
_MAX_BODY = 50_000
_MAX_NAME = 64
_MOST_FOLDERS = 1000
_DEEPEST = 3
_YES = ("true", "yes", "on")


class Skill(Frozen):
    name: str
    description: str
    path: str
    """Of its SKILL.md, in the sandbox."""
    listed: bool
    """Whether the model is told of it. People can run it either way."""
    digest: str
    body: str | None

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)


async def find_skills(shelf: FileReader, roots: Sequence[str]) -> tuple[list[str], list[Fault]]:
    """The path of each SKILL.md, in the order of the roots. The shelf is asked once a level."""
    files: list[str] = []
    faults: list[Fault] = []
    level, room = list(roots), _MOST_FOLDERS
    for depth in range(_DEEPEST + 1):
        deeper = []
        for folder, found in zip(level, await shelf(level), strict=True):
            if found == DANGLING and not depth:
                continue  # git keeps no empty folder, so this is a link to one with no skills yet
            if isinstance(found, Unreadable):
                faults.append(Fault(path=folder, reason=found.reason))
            elif found is None and depth:
                faults.append(Fault(path=folder, reason="it is a submodule. `!reload` reads it"))
            elif isinstance(found, Listing):
                file = _skill_file(folder, found)
                if file and depth:
                    files.append(file)
                    continue
                if file:
                    faults.append(Fault(path=file, reason="a skill needs a folder of its own"))
                elif misnamed := _skill_file(folder, found, "skill.md.txt"):
                    faults.append(Fault(path=misnamed, reason="take the `.txt` off its name"))
                deeper += _subfolders(folder, found) if depth < _DEEPEST else []
        if len(deeper) > room:
            reason = f"it and those after it are past the limit of {_MOST_FOLDERS:,} folders"
            faults.append(Fault(path=deeper[room], reason=reason))
        level = deeper[:room]
        room -= len(level)
        if not level:
            break
    return [file for root in roots for file in files if file.startswith(root)], faults


def parse_skill(path: str, found: Found, mask: Mask) -> Skill:
    """Raises what is wrong. A name that only breaks the format's rules of style is accepted."""
    from bot.coding.front_matter import split  # loads the YAML library

    # loads the YAML library

    text = text_of(found, mask)
    fields, body = split(text)
    description = mask(fields.get("description", ""))
    if not description:
        raise Problem("its front matter has no `description`")
    if len(body) > _MAX_BODY:
        body = f"{body[:_MAX_BODY]}\n[It goes on. Read the rest with `read`.]"
    folder = posixpath.basename(posixpath.dirname(path))
    return Skill(
        name=_one_word(mask(fields.get("name", ""))) or _one_word(mask(folder)) or "skill",
        description=description[:MAX_DESCRIPTION],
        path=mask(path),
        listed=_one_word(fields.get("disable-model-invocation", "")).lower() not in _YES,
        digest=digest(text),
        body=body,
    )


def _one_word(name: str) -> str:
    return re.sub(r"[^\w.:+-]+", "-", name).strip("-")[:_MAX_NAME]


def _skill_file(folder: str, listing: Listing, wanted: str = "skill.md") -> str | None:
    names = (name.removesuffix("/") for name in listing.names)
    return next((posixpath.join(folder, n) for n in names if n.lower() == wanted), None)


def _subfolders(folder: str, listing: Listing) -> list[str]:
    return [
        posixpath.join(folder, name[:-1])
        for name in listing.names
        if name.endswith("/") and not name.startswith(".") and name != "node_modules/"
    ]
