"""From what a shelf holds to text that may enter a history.

Expands the `@path` imports in a file of instructions.

Reads a folder's instructions, whichever coding agent they were written for.

Each agent has one main file, and teams keep much the same text in all of them. So the model gets
the first main file, and is told of the others. Rule files add to that, so it gets them all.

Where a tool call works, as far as its arguments show.
"""

import hashlib
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from bot.agent.messages import Frozen, JsonObject
from bot.coding.calls import patched_files
from bot.coding.output import Mask
from bot.coding.text_files import TextFile
from bot.problem import Problem
from bot.workspace.files import FileReader, Found, Listing, Unreadable
from bot.workspace.remedies import plain

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class Fault(Frozen):
    """A file or a folder that was skipped."""

    path: str
    reason: str

    def __str__(self) -> str:
        return f"Skipped `{plain(self.path)}`: {self.reason}."


def text_of(found: Found, mask: Mask) -> str:
    """Raises the reason why there is none."""
    match found:
        case None:
            raise Problem("it is not there")
        case Listing():
            raise Problem("it is a folder")
        case Unreadable(reason):
            raise Problem(mask(reason))
    file = TextFile.decode(found)
    if file is None:
        raise Problem("it is not text")
    return mask(re.sub(r"\r\n?", "\n", _STRAY_BYTE.sub("\ufffd", file.text)))


def garbled(path: str, found: Found) -> list[Fault]:
    """Return a fault for a file that `text_of` reads with some bytes lost."""
    file = TextFile.decode(found) if isinstance(found, bytes) else None
    # The shelf may have cut the file within its last character.
    if file and (stray := _STRAY_BYTE.search(file.text[:-3])):
        line = file.text.count("\n", 0, stray.start()) + 1
        reason = f"only its bytes that are not text, first in line {line}. Save it as UTF-8"
        return [Fault(path=path, reason=reason)]
    return []


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def one_line(text: str) -> str:
    return " ".join(text.split())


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

    def __init__(self, shelf: FileReader, folder: str, mask: Mask) -> None:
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
    shelf: FileReader, folder: str, mask: Mask, limit: int = MAX_CHARACTERS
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


async def _read_files(
    shelf: FileReader, folder: str, mask: Mask
) -> tuple[list[_File], list[Fault]]:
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
    shelf: FileReader, level: dict[str, Found]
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
    from bot.coding.front_matter import split  # loads the YAML library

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


_MOST = 200
_LONGEST_PATH = 1024
_LONGEST_COMMAND = 20_000
_HERE_DOCUMENT = re.compile(
    r"""(?<!<)<<-? *["'\\]?(\w+)["']?(.*)(?s:.*?)(?:^\t*\1$|\Z)""", re.MULTILINE
)
_TOKEN = re.compile(r"""#.*|[;&|()`\n]|(?:"[^"]*"|'[^']*'|\\.|[^\s;&|()`<>"'\\])+""")
_QUOTING = re.compile(r""""([^"]*)"|'([^']*)'|\\(.)""")
_LEAD_IN = re.compile(r"\w+=.*|if|then|elif|else|do|while|until|time|[{!]")


def places(arguments: JsonObject) -> list[str]:
    """Paths that need not exist: a word of a command that is no path leads to no folder."""
    match arguments:
        case {"command": str(command)}:
            paths = [*dict.fromkeys(_in_command(command[:_LONGEST_COMMAND]))]
        case {"path": str(path)}:
            paths = [path]
        case _:
            paths = []
    return [path for path in paths if len(path) <= _LONGEST_PATH and "\0" not in path][:_MOST]


def _in_command(command: str) -> Iterator[str]:
    folders, program = [""], None  # the working folder of each open subshell
    for token in _TOKEN.findall(_HERE_DOCUMENT.sub(_as_words, command)):
        if token in ";&|()`\n":
            program = None
            if token == "(":
                folders.append(folders[-1])
            elif token == ")" and len(folders) > 1:
                folders.pop()
            continue
        word = _QUOTING.sub(lambda quoted: quoted[quoted.lastindex or 0], token)
        if token.startswith("#") or (program is None and _LEAD_IN.fullmatch(word)):
            continue
        if program is None:
            program = word
            if "/" not in word:
                continue
        if word.startswith("-"):
            word = word.partition("=")[2]
        for name in filter(None, patched_files(word) or [word]):
            path = name if name.startswith("~") else posixpath.join(folders[-1], name)
            if program in ("cd", "pushd"):
                folders[-1] = path
            yield path


def _as_words(here_document: re.Match[str]) -> str:
    """Return the files of a here-document that is a patch, and the rest of the command's line."""
    return f" {shlex.join(patched_files(here_document[0]))} {here_document[2]}"
