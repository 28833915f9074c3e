"""Reads a folder's instructions, such as AGENTS.md, whichever coding agent they were written for.

Each agent has one main file, and teams keep much the same text in all of them. So the model gets
the first main file, and only the names of the others. Rule files add to the main file, so the model
gets or is told of each one. Any of these files can import others with `@path`.

A subfolder's instructions are given once a tool call works there. `paths_in_call` finds out where
that is.
"""

import hashlib
import posixpath
import re
import shlex
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

from bot.agent.messages import Frozen, JsonObject
from bot.coding.calls import patched_files
from bot.coding.output import Mask
from bot.coding.text_files import TextFile
from bot.phrases import plain
from bot.problem import Problem
from bot.workspace.api import Found, Listing, Unreadable

_MAIN_FILES = ("AGENTS.md", "CLAUDE.md")
# On macOS and Windows these are the main files. They count only in the repository's root, because
# deeper down they are mostly pages about agents.
_MAIN_FILE_VARIANTS = (
    "agents.md",
    "Agents.md",
    "AGENTS.MD",
    "claude.md",
    "Claude.md",
    "CLAUDE.MD",
)
_MISNAMED_MAIN_FILES = ("AGENTS.md.txt", "CLAUDE.md.txt")
_OTHER_MAIN_FILES = (
    "AGENT.md",
    "GEMINI.md",
    ".github/copilot-instructions.md",
    ".cursorrules",
    ".windsurfrules",
    ".junie/guidelines.md",
)
_RULE_PATHS = (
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
"""Rule files, and folders of rule files."""
INSTRUCTION_PATHS = (*_MAIN_FILES, *_OTHER_MAIN_FILES, *_RULE_PATHS)
"""Where a folder may have instructions, relative to that folder."""

MAX_CHARACTERS = 100_000
_MAX_RULE_FILES = 200
_MAX_RULE_DEPTH = 3
_PATTERN_KEYS = ("paths", "globs", "applyto", "filematchpattern")
_EVERY_FILE = ("", "*", "**", "**/*")
_LISTING_HEADING = "## More instructions\nRead each of these before work that it applies to."
_STRAY_BYTE = re.compile("[\udc80-\udcff]")

# For imports.
_MAX_IMPORTS = 50
_MAX_TRIED_PATHS = 1000
"""This is high because most words that start with `@` are handles, decorators or packages."""
_MENTION = re.compile(r"""(?<![^\s(\["'*_:,])@((?:\\ |[^\s\0])+)""")
_AFTER_THE_PATH = re.compile(r"""[#,;)\]"'*`。，、）].*""")
_CODE_SPAN = re.compile(r"`[^`]*`")
_FENCE = re.compile(r"\s*(`{3,}[^`]*$|~~~)")

# For the paths in a tool call.
_MAX_CALL_PATHS = 200
_MAX_PATH_LENGTH = 1024
_MAX_COMMAND_LENGTH = 20_000
_HERE_DOCUMENT = re.compile(
    r"""(?<!<)<<-? *["'\\]?(\w+)["']?(.*)(?s:.*?)(?:^\t*\1$|\Z)""", re.MULTILINE
)
_TOKEN = re.compile(r"""#.*|[;&|()`\n]|(?:"[^"]*"|'[^']*'|\\.|[^\s;&|()`<>"'\\])+""")
_QUOTING = re.compile(r""""([^"]*)"|'([^']*)'|\\(.)""")
_BEFORE_THE_PROGRAM = re.compile(r"\w+=.*|if|then|elif|else|do|while|until|time|[{!]")

FileReader = Callable[[Sequence[str]], Awaitable[list[Found]]]
"""Returns what is at each of some relative paths, in a commit, a sandbox or a host folder."""


class Instructions(Frozen):
    """The instructions of one folder or of the operator, as the model gets them."""

    path: str
    """The first file that the text comes from."""
    text: str
    digest: str
    """The hash of the whole text, even if `text` was cut."""

    @classmethod
    def from_text(cls, path: str, text: str, limit: int, ending: str) -> "Instructions":
        """Return instructions cut to `limit` characters, with `ending` as the note on a cut."""
        text = text.strip()
        kept = text if len(text) <= limit else f"{text[:limit]}\n[{ending}]"
        return cls(path=path, text=kept, digest=text_digest(text))


class SkippedFile(Frozen):
    """A file or a folder that was skipped, and why."""

    path: str
    reason: str

    def __str__(self) -> str:
        return f"Skipped `{plain(self.path)}`: {self.reason}."


@dataclass(frozen=True)
class _InstructionFile:
    """A main file or a rule file."""

    path: str
    text: str
    scope: str | None = None
    """When the file applies, if not always. The model then gets only its path and this."""


async def read_instructions(
    reader: FileReader, folder: str, mask: Mask, limit: int = MAX_CHARACTERS
) -> tuple[Instructions | None, list[SkippedFile]]:
    """Return a folder's instructions, if it has any, and the files that were skipped.

    The repository's root is the folder "". A file that applies only sometimes is only listed for
    the model to read, and so is any but the first that would take the text past `limit` characters.
    """
    files, faults = await _read_files(reader, folder, mask)
    imports = _ImportExpander(reader, folder, mask)
    texts: dict[str, str] = {}
    listed_only: dict[str, str] = {}
    seen = set()
    for file in files:
        if file.text in seen or file.path in imports.included:  # a link, a copy or an import
            continue
        seen.add(file.text)
        path = mask(file.path)
        is_too_long = texts and sum(map(len, texts.values())) + len(file.text) > limit
        if file.scope or is_too_long:
            listed_only[path] = file.scope or "always"
        elif text := (await imports.expand(file.path, file.text)).strip():
            texts[path] = f"## From {path}\n{text}" if texts else text
    if not (texts or listed_only):
        return None, faults

    listing = [
        f"- {path}: {scope}" for path, scope in listed_only.items() if path not in imports.included
    ]
    parts = [*texts.values(), "\n".join([_LISTING_HEADING, *listing]) if listing else ""]
    whole = "\n\n".join(parts)
    if len(whole) > limit:  # put the list first, so that the cut spares it
        whole = "\n\n".join([parts[-1], *parts[:-1]])
    ending = f"{next(reversed(texts or listed_only))} goes on. Read the rest with `read`."
    instructions = Instructions.from_text(next(iter(texts or listed_only)), whole, limit, ending)
    return instructions, [*faults, *imports.faults]


async def _read_files(
    reader: FileReader, folder: str, mask: Mask
) -> tuple[list[_InstructionFile], list[SkippedFile]]:
    """Return the folder's main files and then its rule files, but none that is blank."""
    names = [
        *_MAIN_FILES,
        *(() if folder else (*_MAIN_FILE_VARIANTS, *_MISNAMED_MAIN_FILES)),
        *_OTHER_MAIN_FILES,
    ]
    paths = [posixpath.join(folder, name) for name in (*names, *_RULE_PATHS)]
    found = [*zip(paths, await reader(paths), strict=True)]
    main = dict(found[: len(names)])
    rules, faults = await _read_rule_files(reader, dict(found[len(names) :]))

    files: list[_InstructionFile] = []
    for path, content in (main | rules).items():
        if content is None:
            continue
        try:
            if path in _MISNAMED_MAIN_FILES:
                raise Problem("take the `.txt` off its name")
            text = decode_text(content, mask).strip()
        except Problem as problem:
            faults.append(SkippedFile(path=path, reason=str(problem)))
            continue
        faults += encoding_faults(path, content)
        if text and path in rules:
            files.append(_parse_rule_file(path, text))
        elif text and not files:
            files.append(_InstructionFile(path, text))
        elif not re.fullmatch(r"(@\S*(AGENTS|CLAUDE)\.md)?", text):
            files.append(
                _InstructionFile(path, text, "for another agent, so it may repeat the above")
            )
    return files, [SkippedFile(path=mask(each.path), reason=each.reason) for each in faults]


async def _read_rule_files(
    reader: FileReader, level: dict[str, Found]
) -> tuple[dict[str, Found], list[SkippedFile]]:
    """Return the files of `level`, and the Markdown and text files below its folders."""
    files: dict[str, Found] = {}
    faults, remaining = [], _MAX_RULE_FILES
    for depth in range(_MAX_RULE_DEPTH + 1):
        files |= {path: found for path, found in level.items() if not isinstance(found, Listing)}
        deeper = [
            posixpath.join(folder, name.removesuffix("/"))
            for folder, found in level.items()
            if isinstance(found, Listing) and depth < _MAX_RULE_DEPTH
            for name in found.names
            if name.lower().endswith(("/", ".md", ".mdc", ".txt"))
        ]
        if len(deeper) > remaining:
            reason = f"it and those after it are past the limit of {_MAX_RULE_FILES} rule files"
            faults.append(SkippedFile(path=deeper[remaining], reason=reason))
            del deeper[remaining:]
        remaining -= len(deeper)
        level = dict(zip(deeper, await reader(deeper), strict=True))
    return files, faults


def _parse_rule_file(path: str, text: str) -> _InstructionFile:
    """Return a rule file's body, with the scope that its front matter gives."""
    if not text.startswith("---"):
        return _InstructionFile(path, text)
    from bot.coding.front_matter import split_front_matter  # loads the YAML library

    try:
        fields, body = split_front_matter(text)
    except Problem:  # the model can make sense of it as it stands
        return _InstructionFile(path, text)
    # Cursor, Windsurf and Kiro each have their own key for this.
    mode = fields.get("alwaysapply") or fields.get("trigger") or fields.get("inclusion") or ""
    patterns = next((fields[key] for key in _PATTERN_KEYS if fields.get(key)), "")
    if mode.lower() in ("true", "always_on", "always"):
        return _InstructionFile(path, body)
    if patterns in _EVERY_FILE and (patterns or not mode):
        return _InstructionFile(path, body)
    scope = (patterns and f"for {patterns}", fields.get("description", ""))
    return _InstructionFile(
        path, body, ". ".join(filter(None, scope))[:500] or "when someone names it"
    )


def decode_text(found: Found, mask: Mask) -> str:
    """Return a file's masked text with LF line ends, or raise a `Problem` if it has no text."""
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


def encoding_faults(path: str, found: Found) -> list[SkippedFile]:
    """Report the bytes of a file that `decode_text` cannot decode, if there are any."""
    file = TextFile.decode(found) if isinstance(found, bytes) else None
    # The reader may have cut the file within its last character.
    if file and (stray := _STRAY_BYTE.search(file.text[:-3])):
        line = file.text.count("\n", 0, stray.start()) + 1
        reason = f"only its bytes that are not text, first in line {line}. Save it as UTF-8"
        return [SkippedFile(path=path, reason=reason)]
    return []


def text_digest(text: str) -> str:
    """Return a short hash, by which a later reading can tell that the text has changed."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class _Mention:
    """A word that starts with `@`, and so may be an import."""

    paths: tuple[str, ...]
    """The paths that it may stand for, the likeliest first."""
    is_whole_line: bool


class _ImportExpander:
    """Expands the `@path` imports in one folder's instructions, including each file only once."""

    def __init__(self, reader: FileReader, folder: str, mask: Mask) -> None:
        self.faults: list[SkippedFile] = []
        self.included: set[str] = set()
        """The paths whose text is already in a result of `expand`."""
        self._reader, self._folder, self._mask = reader, folder, mask
        self._texts: dict[str, str] = {}
        self._tried: set[str] = set()

    async def expand(self, path: str, text: str) -> str:
        """Return a file's text with all that it imports, directly or not.

        An import that stands alone replaces its line. One within a sentence is appended.
        """
        self._texts[path] = text
        unread = [path]
        while unread:
            unread = await self._read_mentioned(unread)
        appended: list[str] = []
        parts = [self._inline_imports(path, appended)]
        for name in appended:  # the list grows during the loop
            if name not in self.included:
                parts.append(f"## From {self._mask(name)}\n{self._inline_imports(name, appended)}")
        return "\n\n".join(parts)

    async def _read_mentioned(self, files: list[str]) -> list[str]:
        """Read the files that `files` mention, and return the paths of those that hold text."""
        mentions = (
            each for file in files for _, found in self._lines_with_mentions(file) for each in found
        )
        paths = dict.fromkeys(path for mention in mentions for path in mention.paths)
        wanted = [path for path in paths if path not in self._tried and path not in self._texts]
        del wanted[_MAX_TRIED_PATHS - len(self._tried) :]
        self._tried.update(wanted)
        for path, found in zip(wanted, await self._reader(wanted), strict=True):
            if not isinstance(found, bytes):
                continue
            try:
                if len(self._texts.keys() & self._tried) == _MAX_IMPORTS:
                    raise Problem(f"it is past the limit of {_MAX_IMPORTS} imports")
                self._texts[path] = decode_text(found, self._mask)
                self.faults += encoding_faults(self._mask(path), found)
            except Problem as problem:
                self.faults.append(SkippedFile(path=self._mask(path), reason=str(problem)))
        return [path for path in wanted if path in self._texts]

    def _inline_imports(self, path: str, appended: list[str]) -> str:
        """Return the text with whole-line imports in place, and add the others to `appended`."""
        self.included.add(path)
        lines = []
        for line, mentions in self._lines_with_mentions(path):
            lines.append(line)
            for mention in mentions:
                name = next((each for each in mention.paths if each in self._texts), None)
                if name and not mention.is_whole_line:
                    appended.append(name)
                elif name and name not in self.included:
                    lines[-1] = self._inline_imports(name, appended)
        return "\n".join(lines).strip("\n")

    def _lines_with_mentions(self, path: str) -> Iterator[tuple[str, list[_Mention]]]:
        """Yield each line of a file, with the mentions in it that are not in code."""
        fenced = False
        for line in self._texts[path].split("\n"):
            fenced ^= bool(_FENCE.match(line))
            matches = () if fenced else _MENTION.finditer(_CODE_SPAN.sub("`", line))
            yield (
                line,
                [
                    _Mention(self._candidate_paths(path, m[1]), m[0] == line.strip())
                    for m in matches
                ],
            )

    def _candidate_paths(self, importer: str, written: str) -> tuple[str, ...]:
        """Return the paths in the repository that a mention may stand for.

        Claude Code starts from the importing file's folder, and Cursor from the project's.
        """
        written = written.replace("\\ ", " ").replace("\\", "/")
        names = (written, _AFTER_THE_PATH.sub("", written).rstrip(".:!?_"))
        starts = ("",) if written.startswith("/") else (posixpath.dirname(importer), self._folder)
        paths = (posixpath.normpath(f"./{start}/{name}") for start in starts for name in names)
        return tuple(path for path in paths if path.partition("/")[0] not in (".", "..", "~"))


def paths_in_call(arguments: JsonObject) -> list[str]:
    """Return the paths that a tool call may work on, as far as its arguments show.

    Any argument of a command counts as a path. One that is not a path does no harm, because it
    leads to no folder.
    """
    match arguments:
        case {"command": str(command)}:
            paths = [*dict.fromkeys(_paths_in_command(command[:_MAX_COMMAND_LENGTH]))]
        case {"path": str(path)}:
            paths = [path]
        case _:
            paths = []
    return [path for path in paths if len(path) <= _MAX_PATH_LENGTH and "\0" not in path][
        :_MAX_CALL_PATHS
    ]


def _paths_in_command(command: str) -> Iterator[str]:
    """Yield the words of a shell command as paths, following `cd` and subshells."""
    folders, program = [""], None  # the working folder of each open subshell
    for token in _TOKEN.findall(_HERE_DOCUMENT.sub(_replace_here_document, command)):
        if token in ";&|()`\n":
            program = None
            if token == "(":
                folders.append(folders[-1])
            elif token == ")" and len(folders) > 1:
                folders.pop()
            continue
        word = _QUOTING.sub(lambda quoted: quoted[quoted.lastindex or 0], token)
        if token.startswith("#") or (program is None and _BEFORE_THE_PROGRAM.fullmatch(word)):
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


def _replace_here_document(here_document: re.Match[str]) -> str:
    """Replace a here-document with the files that it patches and the rest of its first line."""
    return f" {shlex.join(patched_files(here_document[0]))} {here_document[2]}"
