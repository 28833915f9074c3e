"""A folder's AGENTS.md, or else its CLAUDE.md, with the files that it imports."""

import posixpath
import re
from collections.abc import Iterator

from bot.agent.messages import Frozen
from bot.coding.knowledge.text import Fault, digest, garbled, text_of
from bot.coding.output import Mask
from bot.problem import Problem
from bot.workspace.small_files import Shelf

NAMES = ("AGENTS.md", "CLAUDE.md")
# macOS and Windows take these for the same. Below the top, they are mostly pages about agents.
_OTHER_CASES = ("agents.md", "Agents.md", "AGENTS.MD", "claude.md", "Claude.md", "CLAUDE.MD")
_MISNAMED = ("AGENTS.md.txt", "CLAUDE.md.txt")
MAX_CHARACTERS = 100_000
_MOST_IMPORTS = 20
_IMPORT = re.compile(r" {0,3}@([^\s~/\0][^\s\0]*)\s*")
_FENCE = re.compile(r"\s*(```|~~~)")


class Instructions(Frozen):
    path: str
    text: str
    digest: str
    """Of the whole text, even if that was cut."""

    @classmethod
    def of(cls, path: str, text: str, limit: int, ending: str) -> "Instructions":
        text = text.strip()
        kept = text if len(text) <= limit else f"{text[:limit]}\n[{ending}]"
        return cls(path=path, text=kept, digest=digest(text))


async def read_instructions(
    shelf: Shelf, folder: str, mask: Mask, limit: int = MAX_CHARACTERS
) -> tuple[Instructions | None, list[Fault]]:
    paths = [posixpath.join(folder, name) for name in NAMES]
    paths += [] if folder else [*_OTHER_CASES, *_MISNAMED]
    faults = []
    for path, found in zip(paths, await shelf(paths), strict=True):
        if found and path in _MISNAMED:
            faults.append(Fault(path=path, reason="take the `.txt` off its name"))
            continue
        try:
            text = "" if found is None else text_of(found, mask)
        except Problem as problem:
            faults.append(Fault(path=mask(path), reason=str(problem)))
            continue
        texts, import_faults = await _with_imports(shelf, path, text, mask)
        faults += [*garbled(mask(path), found), *import_faults]
        if (whole := _joined(path, texts)).strip():
            ending = f"{mask(path)} goes on. Read the rest with `read`."
            return Instructions.of(mask(path), whole, limit, ending), faults
    return None, faults


async def _with_imports(
    shelf: Shelf, path: str, text: str, mask: Mask
) -> tuple[dict[str, str], list[Fault]]:
    texts, tried = {path: text}, {path}
    faults: list[Fault] = []
    while True:
        named = (name for file in texts for _, name in _lines(file, texts[file]))
        wanted = [name for name in dict.fromkeys(named) if name and name not in tried]
        del wanted[_MOST_IMPORTS + 1 - len(tried) :]
        if not wanted:
            return texts, faults
        tried.update(wanted)
        for name, found in zip(wanted, await shelf(wanted), strict=True):
            if not isinstance(found, bytes):
                continue  # the line stays: it may be a person's handle
            try:
                texts[name] = text_of(found, mask)
                faults += garbled(mask(name), found)
            except Problem as problem:
                faults.append(Fault(path=mask(name), reason=str(problem)))


def _joined(path: str, texts: dict[str, str]) -> str:
    """Uses each text up, so that none is given twice and a circle of imports ends."""
    lines = _lines(path, texts.pop(path))
    return "\n".join(
        _joined(name, texts).strip("\n") if name in texts else line for line, name in lines
    )


def _lines(path: str, text: str) -> Iterator[tuple[str, str]]:
    """Each line, with the path in the repository that it imports, if it does."""
    fenced = False
    for line in text.split("\n"):
        fenced ^= bool(_FENCE.match(line))
        name = ""
        if not fenced and (match := _IMPORT.fullmatch(line)):
            written = match[1].replace("\\", "/")
            name = posixpath.normpath(posixpath.join(posixpath.dirname(path), written))
        yield line, "" if name.partition("/")[0] in (".", "..") else name
