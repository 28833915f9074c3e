"""Finds and parses skills in the Agent Skills format, where a skill is a folder with a SKILL.md."""

import posixpath
import re
from collections.abc import Sequence

from bot.agent.messages import Frozen
from bot.coding.instructions import FileReader, SkippedFile, decode_text, text_digest
from bot.coding.output import Mask
from bot.problem import Problem
from bot.workspace.api import DANGLING, Found, Listing, Unreadable

SKILL_FOLDERS = tuple(
    f".{agent}/skills"
    for agent in ("agents", "claude", "tau", "codex", "cursor", "gemini", "github")
)
"""Where a repository keeps skills. Of two skills with one name, the earlier folder's wins."""
_MAX_DESCRIPTION = 1024
_MAX_BODY = 50_000
_MAX_NAME = 64
_MAX_FOLDERS = 1000
_MAX_DEPTH = 3
_TRUE_WORDS = ("true", "yes", "on")


class Skill(Frozen):
    """Instructions for one kind of task, which the model reads or a person runs."""

    name: str
    description: str
    path: str
    """The path of its SKILL.md in the sandbox."""
    listed: bool
    """Whether the system prompt lists it. People can run it either way."""
    digest: str
    body: str | None
    """The text below the front matter, or None where a record leaves it out."""

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)


async def find_skills(
    reader: FileReader, roots: Sequence[str]
) -> tuple[list[str], list[SkippedFile]]:
    """Return the path of each SKILL.md, in the order of `roots`, and what was skipped.

    The search is breadth-first, so that it calls the reader only once for each level.
    """
    files: list[str] = []
    faults: list[SkippedFile] = []
    level, remaining = list(roots), _MAX_FOLDERS
    for depth in range(_MAX_DEPTH + 1):
        deeper = []
        for folder, found in zip(level, await reader(level), strict=True):
            if found == DANGLING and not depth:
                continue  # a link to a folder with no skills yet, as git keeps no empty folder
            if isinstance(found, Unreadable):
                faults.append(SkippedFile(path=folder, reason=found.reason))
            elif found is None and depth:
                faults.append(
                    SkippedFile(path=folder, reason="it is a submodule. `!reload` reads it")
                )
            elif isinstance(found, Listing):
                file = _skill_file(folder, found)
                if file and depth:
                    files.append(file)
                    continue
                if file:
                    faults.append(
                        SkippedFile(path=file, reason="a skill needs a folder of its own")
                    )
                elif misnamed := _skill_file(folder, found, "skill.md.txt"):
                    faults.append(SkippedFile(path=misnamed, reason="take the `.txt` off its name"))
                deeper += _subfolders(folder, found) if depth < _MAX_DEPTH else []
        if len(deeper) > remaining:
            reason = f"it and those after it are past the limit of {_MAX_FOLDERS:,} folders"
            faults.append(SkippedFile(path=deeper[remaining], reason=reason))
        level = deeper[:remaining]
        remaining -= len(level)
        if not level:
            break
    return [file for root in roots for file in files if file.startswith(root)], faults


def parse_skill(path: str, found: Found, mask: Mask) -> Skill:
    """Parse a SKILL.md, or raise a `Problem` that says what is wrong with it.

    A name that only breaks the format's rules of style is accepted.
    """
    from bot.coding.front_matter import split_front_matter  # loads the YAML library

    text = decode_text(found, mask)
    fields, body = split_front_matter(text)
    description = mask(fields.get("description", ""))
    if not description:
        raise Problem("its front matter has no `description`")
    if len(body) > _MAX_BODY:
        body = f"{body[:_MAX_BODY]}\n[It goes on. Read the rest with `read`.]"
    folder = posixpath.basename(posixpath.dirname(path))
    return Skill(
        name=_as_one_word(mask(fields.get("name", ""))) or _as_one_word(mask(folder)) or "skill",
        description=description[:_MAX_DESCRIPTION],
        path=mask(path),
        listed=_as_one_word(fields.get("disable-model-invocation", "")).lower() not in _TRUE_WORDS,
        digest=text_digest(text),
        body=body,
    )


def _as_one_word(name: str) -> str:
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
