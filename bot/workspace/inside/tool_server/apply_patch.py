"""The `apply_patch` command, for the patch format that OpenAI's models are trained to write.

The whole patch is worked out in memory first, so one that does not fit changes no existing file.
"""

import codecs
import os
import re
import stat
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from . import files

_USAGE = """\
usage: apply_patch PATCH, or apply_patch < FILE

*** Begin Patch
*** Add File: new.txt
+a line of the new file
*** Update File: old.txt
*** Move to: renamed.txt
@@ a line above the change, if the context alone is not unique
 a line that stays
-a line to remove
+a line to add
*** Delete File: obsolete.txt
*** End Patch"""

_PLACEHOLDER = "[secret]"
_ENVELOPE = re.compile(
    r"\s*(?:(?:apply_patch *)?<<.*\n|```.*\n)?\s*\*\*\* Begin Patch[ \t]*\n"
    r"(?P<body>(?s:.*?))^[ \t]*\*\*\* End Patch\s*(?:\w+|```)?\s*",
    re.MULTILINE,
)
_FILE_HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File: *(.+)")
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)? @@")
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
    b"": "utf-8",
}
_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")
_COMPARISONS: tuple[Callable[[str], str], ...] = (
    lambda line: line.rstrip("\r\n"),
    str.rstrip,
    str.strip,
    lambda line: unicodedata.normalize("NFKC", line).translate(_PUNCTUATION).strip(),
)
"""How a patch's lines are compared with a file's, the strictest way first."""


class PatchError(Exception):
    """The patch is malformed or does not fit. The text tells the model what to do."""


@dataclass
class Hunk:
    """One run of changed lines in a file, with its context."""

    anchors: list[str] = field(default_factory=list)
    """The texts after `@@`, which name lines above the hunk."""
    lines: list[str] = field(default_factory=list)
    """Each line starts with a space, `-` or `+`."""
    at_end: bool = False
    blanks_below: int = 0
    """The blank lines that ended it. They may be context, or only set the sections apart."""

    @property
    def old(self) -> list[str]:
        """The lines that the file must have."""
        return [line[1:] for line in self.lines if not line.startswith("+")]

    def strip_blanks(self) -> None:
        """Move the last blank lines to `blanks_below`, unless they are the only context."""
        while self.lines[-1:] == [""] or (self.lines[-1:] == [" "] and any(self.old)):
            self.lines.pop()
            self.blanks_below += 1


@dataclass
class FileOperation:
    """What a patch does to one file. The action is "Add", "Update" or "Delete"."""

    action: str
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = field(default_factory=list)


@dataclass(frozen=True)
class _File:
    data: bytes
    mode: int | None = None


def main() -> None:
    if sys.argv[1:] in (["-h"], ["--help"]):
        print(_USAGE)
        return
    if len(sys.argv) > 2:
        sys.exit(f"apply_patch: Give the patch as one argument, in quotes.\n{_USAGE}")
    patch = os.fsdecode(sys.stdin.buffer.read()) if sys.argv[1:] in ([], ["-"]) else sys.argv[1]
    try:
        operations = parse(patch)
    except PatchError as error:
        sys.exit(f"apply_patch: {error} Nothing was changed.\n{_USAGE}")
    try:
        apply(operations)
    except PatchError as error:
        sys.exit(f"apply_patch: {error}")
    print("Success. Updated the following files:")
    for action, letter in (("Add", "A"), ("Update", "M"), ("Delete", "D")):
        for each in operations:
            if each.action == action:
                print(letter, each.move_to or each.path)


def parse(patch: str) -> list[FileOperation]:
    if not (envelope := _ENVELOPE.fullmatch(patch.replace("\r\n", "\n"))):
        raise PatchError("A patch starts with `*** Begin Patch` and ends with `*** End Patch`.")
    operations: list[FileOperation] = []
    for line in envelope["body"].split("\n")[:-1]:
        current = operations[-1] if operations else None
        # Within an update, a line that starts with a space is context, whatever it says.
        is_context = current and current.action == "Update" and line.startswith(" ")
        if not is_context and (header := _FILE_HEADER.fullmatch(line.strip())):
            operations.append(FileOperation(header[1], header[2]))
        elif current and current.action != "Delete":
            _add_line(current, line)
        elif line.strip():
            raise PatchError(f"Expected a file's header, but found {line!r}.")
    if not operations:
        raise PatchError("The patch names no file.")
    for operation in operations:
        for hunk in operation.hunks:
            hunk.strip_blanks()
        operation.hunks = [hunk for hunk in operation.hunks if hunk.lines]
        if operation.action == "Update" and not (operation.hunks or operation.move_to):
            raise PatchError(f"The update of {operation.path} has no lines.")
    return operations


def _add_line(operation: FileOperation, line: str) -> None:
    hunks = operation.hunks
    if operation.action == "Add" and line[:1] not in ("+", ""):
        raise PatchError(f"Each line of a new file starts with +, but {line!r} does not.")
    if line.startswith("*** Move to:") and not hunks:
        operation.move_to = line.partition(":")[2].strip()
        return
    if not hunks or (line.startswith("@@") and hunks[-1].lines):
        hunks.append(Hunk())
    if line.startswith("@@"):
        hunks[-1].anchors += [line[2:].removeprefix(" ")] if line[2:].strip() else []
    elif line.rstrip() == "*** End of File":
        hunks[-1].at_end = True
    elif line[:1] not in ("+", "-", " ", ""):
        raise PatchError(f"Each line of a hunk starts with a space, - or +, but {line!r} does not.")
    elif line or hunks[-1].lines:
        hunks[-1].lines.append(line)


def apply(operations: list[FileOperation]) -> None:
    """Change the files. If an operation fails, only the new files before it are written."""
    plan = _Plan()
    for operation in operations:
        try:
            plan.add(operation)
        except (PatchError, OSError, ValueError) as error:
            # The format's published cases require the new files before a failure to be made.
            # They do no harm, since the mended patch can add them again.
            plan.keep_only_added()
            plan.write()
            made = "".join(f"\nAlready added: {os.path.relpath(path)}" for path in plan.after)
            raise PatchError(
                f"Cannot {operation.action.lower()} {operation.path}: {_reason(error)}\n"
                f"No existing file was changed. Mend the patch and send all of it again.{made}"
            ) from None
    plan.write()


class _Plan:
    """The files before and after a patch, by real path. None stands for a missing file."""

    def __init__(self) -> None:
        self.before: dict[str, _File | None] = {}
        self.after: dict[str, _File | None] = {}
        self._added: set[str] = set()
        self._links: list[str] = []
        """Symbolic links to remove. Their targets stay."""

    def add(self, operation: FileOperation) -> None:
        if operation.action == "Delete":
            self._remove(operation.path)
            return
        path = self._load(operation.path)
        if operation.action == "Add":
            old = self.after.get(path) or self.before[path]
            self.after[path] = _replaced(old, operation.hunks)
            self._added.add(path)
            return
        file = self._existing(path)
        if operation.hunks:
            file = _updated(file, operation.hunks)
        if operation.move_to and (target := self._load(operation.move_to)) != path:
            self._remove(operation.path)
            path = target
        self.after[path] = file

    def keep_only_added(self) -> None:
        new = sorted(path for path in self._added if not self.before[path] and self.after[path])
        self.after, self._links = {path: self.after[path] for path in new}, []

    def write(self) -> None:
        """Put the files in place, removals last. If one fails, put back those before it."""
        done: list[str] = []
        try:
            for path in sorted(self.after, key=lambda path: self.after[path] is None):
                _store(path, self.after[path])
                done.append(path)
            for path in self._links:
                os.unlink(path)
        except OSError as error:
            for written in done:
                _store(written, self.before[written])
            reason = f"Cannot write {os.path.relpath(path)}: {_reason(error)}"
            raise PatchError(f"{reason}\nNo file was changed.") from None

    def _load(self, name: str) -> str:
        """Note what a file holds before the patch, and return its real path."""
        path = os.path.realpath(os.path.expanduser(name))
        if os.path.abspath(os.path.expanduser(name)) in self._links:
            raise PatchError("It is a link that this patch removes. Do that in a patch of its own.")
        if name.endswith("/") or (os.path.exists(path) and not os.path.isfile(path)):
            raise PatchError(f"{name} is not a regular file.")
        if path not in self.before:
            self.before[path] = None
            with suppress(FileNotFoundError), open(path, "rb") as file:
                self.before[path] = _File(file.read(), stat.S_IMODE(os.stat(path).st_mode))
        return path

    def _existing(self, path: str) -> _File:
        if file := self.after.get(path, self.before[path]):
            return file
        raise PatchError("No such file.")

    def _remove(self, name: str) -> None:
        if os.path.islink(link := os.path.abspath(os.path.expanduser(name))):
            self._links.append(link)
        else:
            self._existing(path := self._load(name))
            self.after[path] = None


def _store(path: str, file: _File | None) -> None:
    if file is None:
        with suppress(FileNotFoundError):  # the same patch added it
            os.unlink(path)
        return
    files.write(path, file.data)
    if file.mode is not None:
        os.chmod(path, file.mode)


def _reason(error: Exception) -> str:
    return f"{error.strerror}." if isinstance(error, OSError) and error.strerror else str(error)


class _Text:
    """A file's lines, each with its own line end. A byte that is not UTF-8 stays as it is."""

    def __init__(self, file: _File) -> None:
        self._file = file
        self._bom = next(bom for bom in _BOMS if file.data.startswith(bom))
        self._encoding = _BOMS[self._bom]
        self._text = file.data[len(self._bom) :].decode(self._encoding, "surrogateescape")
        self.is_legacy = bool(re.search("[\0\udc80-\udcff]|\x1b\\$B", self._text))
        ends: list[str] = re.findall(r"\r\n?|\n", self._text) or ["\n"]
        self.usual_end = Counter(ends).most_common(1)[0][0]
        self.lines: list[str] = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", self._text)
        if self.lines and not self._text.endswith(("\r", "\n")):  # Codex's cases require this
            self.lines[-1] += self.usual_end

    def with_lines(self, lines: list[str], hunks: list[Hunk]) -> _File:
        """Return the file with new lines in its own encoding, if the hunks are safe to add."""
        text = "".join(lines)
        added = (line for hunk in hunks for line in hunk.lines if line.startswith("+"))
        if self.is_legacy and ("\0" in self._text or not all(map(str.isascii, added))):
            raise PatchError("It is not UTF-8, so this text cannot be added safely. Use edit.")
        if text.count(_PLACEHOLDER) > self._text.count(_PLACEHOLDER):
            raise PatchError(
                f"{_PLACEHOLDER} may stand for a value that is hidden from you. Use edit, which "
                "can tell."
            )
        return replace(self._file, data=self._bom + text.encode(self._encoding, "surrogateescape"))


def _replaced(old: _File | None, hunks: list[Hunk]) -> _File:
    """Return an added file, in the form of the one that it replaces."""
    lines = [line[1:] for hunk in hunks for line in hunk.lines]
    if old is None:
        return _File(os.fsencode("".join(f"{line}\n" for line in lines)))
    text = _Text(old)
    return text.with_lines([line + text.usual_end for line in lines], hunks)


def _updated(file: _File, hunks: list[Hunk]) -> _File:
    text, result, done = _Text(file), list[str](), 0
    # A hunk that has nothing to find adds to the end of the file, wherever it stands in the patch.
    for hunk in sorted(hunks, key=lambda hunk: not (hunk.old or hunk.anchors)):
        at = _locate(hunk, text, done)
        result += text.lines[done:at]
        for line in hunk.lines:
            if line.startswith("+"):
                result.append(line[1:] + text.usual_end)
            else:
                result += [] if line.startswith("-") else [text.lines[at]]
                at += 1
        done = at
    return text.with_lines([*result, *text.lines[done:]], hunks)


def _locate(hunk: Hunk, text: _Text, start: int) -> int:
    """Return the index of the first line, from `start` on, at which a hunk fits."""
    lines, floor, old = text.lines, start, hunk.old
    if not old and any(map(_LINE_NUMBERS.match, hunk.anchors)):
        raise PatchError("Line numbers are not used. Give a hunk some lines of context.")
    anchors = [each for each in hunk.anchors if not _LINE_NUMBERS.match(each)]
    for anchor in anchors:
        start = _find_anchor(anchor, lines, start, floor)
    if not old:
        return start if anchors and not hunk.at_end else len(lines)
    # A hunk may repeat its anchor as its first line.
    for first in (start, max(floor, start - 1)) if anchors else (start,):
        for wanted in (old + [""] * hunk.blanks_below, old):
            earliest = max(first, len(lines) - len(wanted)) if hunk.at_end else first
            for index in _matches(wanted, lines, earliest):
                return index
    where = "at its end" if hunk.at_end else f"after line {start}" if start else "in it"
    advice = " It is not UTF-8, so edit may do better." if text.is_legacy else ""
    raise PatchError("\n".join([f"These lines are not {where}.{advice}", *old[:20]]))


def _find_anchor(anchor: str, lines: list[str], start: int, floor: int) -> int:
    """Return the index from which to look for the lines below an anchor."""
    for index in _matches([anchor], lines, start):
        return index + 1
    if any(line.strip() == anchor.strip() for line in lines[:floor]):
        return start  # an earlier hunk is under the same anchor
    for index in range(start, len(lines)):
        if lines[index].strip().startswith(anchor.strip()):
            return index + 1
    raise PatchError(f"The line {anchor.strip()!r}, named after @@, is not in it.")


def _matches(wanted: list[str], lines: list[str], start: int) -> Iterator[int]:
    """Yield each index from `start` on at which the wanted lines stand, exact matches first."""
    for simplify in _COMPARISONS:
        pattern, rest = [*map(simplify, wanted)], [*map(simplify, lines[start:])]
        for index, line in enumerate(rest):
            if line == pattern[0] and rest[index : index + len(pattern)] == pattern:
                yield start + index
