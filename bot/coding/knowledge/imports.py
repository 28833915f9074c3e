"""Expands the `@path` imports in a file of instructions."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from bot.coding.knowledge.text import Fault, garbled, text_of
from bot.coding.output import Mask
from bot.problem import Problem
from bot.workspace.small_files import Shelf

_MOST_IMPORTS = 50
_MOST_TRIED = 1000
"""Most words that start with `@` are handles, decorators or the names of packages."""
_MENTION = re.compile(r"""(?<![^\s(\["'*_:,])@((?:\\ |[^\s\0])+)""")
_AFTER_THE_PATH = re.compile(r"""[#,;)\]"'*`。，、）].*""")
_CODE_SPAN = re.compile(r"`[^`]*`")
_FENCE = re.compile(r"\s*(`{3,}[^`]*$|~~~)")


@dataclass(frozen=True)
class _Mention:
    paths: tuple[str, ...]
    """What it may mean, the likeliest first."""
    is_whole_line: bool


class Imports:
    """Expands the instructions of one folder, and gives the text of each file at most once."""

    def __init__(self, shelf: Shelf, folder: str, mask: Mask) -> None:
        self.faults: list[Fault] = []
        self.given: set[str] = set()
        """The paths whose text has been given."""
        self._shelf, self._folder, self._mask = shelf, folder, mask
        self._texts: dict[str, str] = {}
        self._tried: set[str] = set()

    async def expand(self, path: str, text: str) -> str:
        """Return a file's text with all that it imports, directly or not.

        An import that stands alone replaces its line. One within a sentence follows the text.
        """
        self._texts[path] = text
        unread = [path]
        while unread:
            unread = await self._read_mentioned(unread)
        later: list[str] = []
        parts = [self._joined(path, later)]
        for name in later:  # it grows meanwhile
            if name not in self.given:
                parts.append(f"## From {self._mask(name)}\n{self._joined(name, later)}")
        return "\n\n".join(parts)

    async def _read_mentioned(self, files: list[str]) -> list[str]:
        """Read the files that these mention, and return the paths of those that hold text."""
        mentions = (each for file in files for _, found in self._lines(file) for each in found)
        paths = dict.fromkeys(path for mention in mentions for path in mention.paths)
        wanted = [path for path in paths if path not in self._tried and path not in self._texts]
        del wanted[_MOST_TRIED - len(self._tried) :]
        self._tried.update(wanted)
        for path, found in zip(wanted, await self._shelf(wanted), strict=True):
            if not isinstance(found, bytes):
                continue
            try:
                if len(self._texts.keys() & self._tried) == _MOST_IMPORTS:
                    raise Problem(f"it is past the limit of {_MOST_IMPORTS} imports")
                self._texts[path] = text_of(found, self._mask)
                self.faults += garbled(self._mask(path), found)
            except Problem as problem:
                self.faults.append(Fault(path=self._mask(path), reason=str(problem)))
        return [path for path in wanted if path in self._texts]

    def _joined(self, path: str, later: list[str]) -> str:
        """Return the text with its whole-line imports in place, and add the others to `later`."""
        self.given.add(path)
        lines = []
        for line, mentions in self._lines(path):
            lines.append(line)
            for mention in mentions:
                name = next((each for each in mention.paths if each in self._texts), None)
                if name and not mention.is_whole_line:
                    later.append(name)
                elif name and name not in self.given:
                    lines[-1] = self._joined(name, later)
        return "\n".join(lines).strip("\n")

    def _lines(self, path: str) -> Iterator[tuple[str, list[_Mention]]]:
        """Yield each line of a file, with the mentions in it that are not in code."""
        fenced = False
        for line in self._texts[path].split("\n"):
            fenced ^= bool(_FENCE.match(line))
            matches = () if fenced else _MENTION.finditer(_CODE_SPAN.sub("`", line))
            yield (
                line,
                [_Mention(self._meanings(path, m[1]), m[0] == line.strip()) for m in matches],
            )

    def _meanings(self, importer: str, written: str) -> tuple[str, ...]:
        """Return the paths in the repository that a mention may stand for.

        Claude Code starts from the importing file's folder, and Cursor from the project's.
        """
        written = written.replace("\\ ", " ").replace("\\", "/")
        names = (written, _AFTER_THE_PATH.sub("", written).rstrip(".:!?_"))
        starts = ("",) if written.startswith("/") else (posixpath.dirname(importer), self._folder)
        paths = (posixpath.normpath(f"./{start}/{name}") for start in starts for name in names)
        return tuple(path for path in paths if path.partition("/")[0] not in (".", "..", "~"))
