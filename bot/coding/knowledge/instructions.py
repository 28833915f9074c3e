"""Reads a folder's instructions, whichever coding agent they were written for.

Each agent has one main file, and teams keep much the same text in all of them. So the model gets
the first main file, and is told of the others. Rule files add to that, so it gets them all.
"""

import posixpath
import re
from dataclasses import dataclass

from bot.agent.messages import Frozen
from bot.coding.knowledge.imports import Imports
from bot.coding.knowledge.text import Fault, digest, garbled, text_of
from bot.coding.output import Mask
from bot.problem import Problem
from bot.workspace.small_files import Found, Listing, Shelf

_MAIN_FILES = ("AGENTS.md", "CLAUDE.md")
# macOS and Windows take these for the same. Below the top, they are mostly pages about agents.
_OTHER_CASES = ("agents.md", "Agents.md", "AGENTS.MD", "claude.md", "Claude.md", "CLAUDE.MD")
_MISNAMED = ("AGENTS.md.txt", "CLAUDE.md.txt")
_OTHER_MAIN_FILES = (
    "AGENT.md",
    "GEMINI.md",
    ".github/copilot-instructions.md",
    ".cursorrules",
    ".windsurfrules",
    ".junie/guidelines.md",
)
_RULES = (
    "AGENTS.override.md",
    ".claude/CLAUDE.md",
    "CLAUDE.local.md",
    ".claude/rules",
    ".cursor/rules",
    ".github/instructions",
    ".windsurf/rules",
    ".clinerules",
    ".roo/rules",
    ".kiro/steering",
)
"""Files, and folders of files."""
NAMES = (*_MAIN_FILES, *_OTHER_MAIN_FILES, *_RULES)

MAX_CHARACTERS = 100_000
_MOST_RULES = 200
_DEEPEST = 3
_PATTERN_KEYS = ("paths", "globs", "applyto", "filematchpattern")
_EVERY_FILE = ("", "*", "**", "**/*")
_ONLY_NAMED = "## More instructions\nRead each of these before work that it applies to."


class Instructions(Frozen):
    path: str
    """Of the first file that the text is from."""
    text: str
    digest: str
    """Of the whole text, even if that was cut."""

    @classmethod
    def of(cls, path: str, text: str, limit: int, ending: str) -> "Instructions":
        text = text.strip()
        kept = text if len(text) <= limit else f"{text[:limit]}\n[{ending}]"
        return cls(path=path, text=kept, digest=digest(text))


@dataclass(frozen=True)
class _File:
    path: str
    text: str
    scope: str | None = None
    """When it applies, if the model is to read it only then."""


async def read_instructions(
    shelf: Shelf, folder: str, mask: Mask, limit: int = MAX_CHARACTERS
) -> tuple[Instructions | None, list[Fault]]:
    files, faults = await _read_files(shelf, folder, mask)
    imports = Imports(shelf, folder, mask)
    texts: dict[str, str] = {}
    named: dict[str, str] = {}
    seen = set()
    for file in files:
        if file.text in seen or file.path in imports.given:  # a link, a copy or an import
            continue
        seen.add(file.text)
        path = mask(file.path)
        is_too_long = texts and sum(map(len, texts.values())) + len(file.text) > limit
        if file.scope or is_too_long:
            named[path] = file.scope or "always"
        elif text := (await imports.expand(file.path, file.text)).strip():
            texts[path] = f"## From {path}\n{text}" if texts else text
    if not (texts or named):
        return None, faults

    listing = [f"- {path}: {scope}" for path, scope in named.items() if path not in imports.given]
    parts = [*texts.values(), "\n".join([_ONLY_NAMED, *listing]) if listing else ""]
    whole = "\n\n".join(parts)
    if len(whole) > limit:  # the cut must not take the list
        whole = "\n\n".join([parts[-1], *parts[:-1]])
    ending = f"{next(reversed(texts or named))} goes on. Read the rest with `read`."
    instructions = Instructions.of(next(iter(texts or named)), whole, limit, ending)
    return instructions, [*faults, *imports.faults]


async def _read_files(shelf: Shelf, folder: str, mask: Mask) -> tuple[list[_File], list[Fault]]:
    """Return the folder's main files and then its rule files, but none that is blank."""
    names = [*_MAIN_FILES, *(() if folder else (*_OTHER_CASES, *_MISNAMED)), *_OTHER_MAIN_FILES]
    paths = [posixpath.join(folder, name) for name in (*names, *_RULES)]
    found = [*zip(paths, await shelf(paths), strict=True)]
    main = dict(found[: len(names)])
    rules, faults = await _rule_files(shelf, dict(found[len(names) :]))

    files: list[_File] = []
    for path, content in (main | rules).items():
        if content is None:
            continue
        try:
            if path in _MISNAMED:
                raise Problem("take the `.txt` off its name")
            text = text_of(content, mask).strip()
        except Problem as problem:
            faults.append(Fault(path=path, reason=str(problem)))
            continue
        faults += garbled(path, content)
        if text and path in rules:
            files.append(_rule(path, text))
        elif text and not files:
            files.append(_File(path, text))
        elif not re.fullmatch(r"(@\S*(AGENTS|CLAUDE)\.md)?", text):
            files.append(_File(path, text, "for another agent, so it may repeat the above"))
    return files, [Fault(path=mask(each.path), reason=each.reason) for each in faults]


async def _rule_files(
    shelf: Shelf, level: dict[str, Found]
) -> tuple[dict[str, Found], list[Fault]]:
    """Return the files of `level`, and the Markdown files in its folders."""
    files: dict[str, Found] = {}
    faults, room = [], _MOST_RULES
    for depth in range(_DEEPEST + 1):
        files |= {path: found for path, found in level.items() if not isinstance(found, Listing)}
        deeper = [
            posixpath.join(folder, name.removesuffix("/"))
            for folder, found in level.items()
            if isinstance(found, Listing) and depth < _DEEPEST
            for name in found.names
            if name.lower().endswith(("/", ".md", ".mdc", ".txt"))
        ]
        if len(deeper) > room:
            reason = f"it and those after it are past the limit of {_MOST_RULES} rule files"
            faults.append(Fault(path=deeper[room], reason=reason))
            del deeper[room:]
        room -= len(deeper)
        level = dict(zip(deeper, await shelf(deeper), strict=True))
    return files, faults


def _rule(path: str, text: str) -> _File:
    """Work out from a rule file's front matter when the rule applies."""
    if not text.startswith("---"):
        return _File(path, text)
    from bot.coding.knowledge.front_matter import split  # loads the YAML library

    try:
        fields, body = split(text)
    except Problem:  # the model can make sense of it as it stands
        return _File(path, text)
    # Cursor, Windsurf and Kiro each have their own key for this.
    mode = fields.get("alwaysapply") or fields.get("trigger") or fields.get("inclusion") or ""
    patterns = next((fields[key] for key in _PATTERN_KEYS if fields.get(key)), "")
    if mode.lower() in ("true", "always_on", "always"):
        return _File(path, body)
    if patterns in _EVERY_FILE and (patterns or not mode):
        return _File(path, body)
    scope = (patterns and f"for {patterns}", fields.get("description", ""))
    return _File(path, body, ". ".join(filter(None, scope))[:500] or "when someone names it")
