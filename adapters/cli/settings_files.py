"""The text of a file that the operator saved.

Reads a TOML file into a table, or names each mistake with its line and its remedy.

The variables in a `.env` file and in the environment, as people type and paste them.

A doubtful line gets a warning and stops nothing, since the file may be another program's too.
No message holds a value.
"""

import io
import logging
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from dotenv.parser import Binding, parse_stream
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bot.problem import Problem
from bot.settings import Table, UnknownKey
from bot.workspace.proxy import upstream as trust

_ADDED_BY_EDITORS = (".txt", ".rtf")


def read_text(file: Path, errors: str = "strict") -> str:
    """Without a BOM, and with plain line ends."""
    try:
        text = file.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise _not_utf8(file, error.object[: error.start].count(b"\n")) from None
    except PermissionError:
        raise Problem(
            f"{file} cannot be read by forkbot's user, whose id is {os.geteuid()}. "
            f"Make that user its owner: sudo chown {os.geteuid()} {file}"
        ) from None
    except OSError as error:
        raise Problem(f"{file} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise _not_utf8(file, text[: text.index("\0")].count("\n"))
    return text


def misnamed(file: Path) -> str | None:
    """The remedy, if a missing file was saved under the name that Notepad or TextEdit gives it."""
    for suffix in _ADDED_BY_EDITORS:
        if not os.path.lexists(file) and os.path.lexists(f"{file}{suffix}"):
            return f"{file}{suffix} is not read. Save it as plain text, named {file.name}."
    return None


def _not_utf8(file: Path, lines_before: int) -> Problem:
    return Problem(
        f"{file} is not UTF-8 text at line {lines_before + 1}. Save it again as UTF-8. "
        "(Windows PowerShell writes UTF-16 with `>` and `>>`.)"
    )


T = TypeVar("T", bound=Table)
Keys = Sequence[str | int]

_SYNTAX_REMEDIES = {
    "[“”„‘’«»]": 'It has typographic quotes. Type straight ones: ".',
    "[\xa0\u200b\ufeff]": "It has an invisible character, as from a web page. Type it again.",
    r"\\": "Between \"double quotes\" a backslash starts an escape. Use 'single quotes', or /.",
    r"^\s*(//|;)": "A comment starts with #.",
    r"^\s*```": "Remove the code fence.",
    r"^\s*\[": 'Write a heading like [repos.shop], with "quotes" round a name that has a / in it.',
    r"^[^=]*$|^[\s\w]+:": 'Write it as key = "value", with a comma between the entries of a list.',
    "": 'Text needs "quotes" round it, and a list looks like ["one", "two"].',
}
_TWICE = "A key or a table may be there only once. Merge the two, or remove one."
_KINDS = {
    "missing": "is required. Add it",
    "string_too_short": "is empty. Give it a value",
    "tuple_type": 'must be a [list], such as ["one", "two"]',
    "string_type": 'must be one piece of text, in "quotes"',
    "model_type": "must be a table, with a heading of its own in single [brackets]",
    "dict_type": "must be a table, with a heading of its own in single [brackets]",
    "int_type": "must be a whole number, without quotes",
    "int_parsing": "must be a whole number, without a unit",
    "float_parsing": "must be a number, without a unit",
}


class Mistake(NamedTuple):
    keys: Keys
    what: str
    unknown: Keys = ()
    """A further key, which only helps to find the line."""


def read_table(file: Path, table: type[T]) -> T:
    text = read_text(file)
    try:
        # A float would turn the version 3.10 into "3.1", and drop the last digits of an id.
        return table.model_validate(tomllib.loads(text, parse_float=Decimal))
    except tomllib.TOMLDecodeError as error:
        remedy = _syntax_remedy(str(error), text.split("\n"))
        raise Problem(f"{file} is not valid TOML: {error}. {remedy}") from None
    except ValidationError as error:
        raise mending(file, [_mistake(details, table) for details in error.errors()]) from None


def mending(file: Path, mistakes: Sequence[Mistake]) -> Problem:
    lines = read_text(file).split("\n")
    described = (_describe(mistake, lines) for mistake in mistakes)
    return Problem("\n  ".join([f"{file} needs mending:", *described]))


def _syntax_remedy(complaint: str, lines: Sequence[str]) -> str:
    if re.search("twice|overwrite|Duplicate|redefine", complaint):
        return _TWICE
    place = re.search(r"at line (\d+)", complaint)
    line = lines[int(place[1]) - 1 if place else -1].partition(" #")[0]
    if not line:
        return "Close the quote or the bracket that is open."
    return next(remedy for sign, remedy in _SYNTAX_REMEDIES.items() if re.search(sign, line))


def _mistake(details: ErrorDetails, top: type[Table]) -> Mistake:
    keys, cause = details["loc"], details.get("ctx", {}).get("error")
    if not isinstance(cause, UnknownKey):
        return Mistake(keys, _KINDS.get(details["type"]) or str(cause or details["msg"]))
    what, value = str(cause), details["input"][cause.key]
    if re.search("(token|api_?key|secret|password)$", cause.key.lower()):
        what += ". A secret goes in .env"
    elif isinstance(value, dict) and len(keys) == 2:
        what += f'. A name with a dot needs quotes: [{keys[0]}."one.two"]'
    elif keys and cause.key in top.model_fields:
        what += f". If you mean the general `{cause.key}`, move it above the first [table]"
    return Mistake(keys, what, unknown=(cause.key,))


def _describe(mistake: Mistake, lines: Sequence[str]) -> str:
    name = ".".join(key for key in mistake.keys if isinstance(key, str)) or "top level"
    return f"line {_line((*mistake.keys, *mistake.unknown), lines)}, {name}: {mistake.what}"


def _line(keys: Keys, lines: Sequence[str]) -> int:
    """tomllib keeps no places, so this reads ever more of the file, to see when the keys appear."""
    found, deepest, statement = 1, 0, 1
    for count in range(1, len(lines) + 1):
        try:
            depth = _depth(keys, tomllib.loads("\n".join(lines[:count])))
        except tomllib.TOMLDecodeError:  # the value goes on in the next line
            continue
        if depth > deepest:
            found, deepest = statement, depth
        statement = count + 1
    return found


def _depth(keys: Keys, values: Any) -> int:
    if keys and isinstance(values, dict) and keys[0] in values:
        return 1 + _depth(keys[1:], values[keys[0]])
    return 0


log = logging.getLogger(__name__)

_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060]")
_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_TOKEN_NAMES = ("_TOKEN", "_KEY")
_TYPOGRAPHIC = re.compile("[“”„‘’«»](.*)[“”‘’«»]")
_WRAPPED_TOKEN = re.compile(r"""["'`<“”„‘’«»]+\s*([\w.:/+=~-]*)\s*["'`>“”‘’«»]+""")
_SUBSTITUTION = re.compile(r"\$([A-Z_]+|\{.*\}|\(.*\))")


def read_variables(file: Path) -> dict[str, str]:
    """The environment wins. The file never enters it, so no program that the bot starts sees it."""
    if remedy := misnamed(file):
        log.warning("%s", remedy)
    return saved_variables(file) | environment_variables()


def environment_variables() -> dict[str, str]:
    given = {name: _as_meant(name, value) for name, value in os.environ.items()}
    return {name: value for name, value in given.items() if value}


def is_token_name(name: str) -> bool:
    return name.endswith(_TOKEN_NAMES)


def saved_variables(file: Path) -> dict[str, str]:
    if not os.path.isfile(file):  # noqa: PTH113 - Path's may raise
        return {}
    values: dict[str, str] = {}
    lines: dict[str, int] = {}
    for line, entry in _entries(file):
        name = entry.key or ""
        if flaw := _flaw(entry):
            log.warning("Line %d of %s is skipped: %s.", line, file, flaw)
        elif value := _as_meant(name, _without_typographic_quotes(entry.value or "")):
            if doubt := _doubt(name, value):
                log.warning("Line %d of %s: %s.", line, file, doubt)
            if values.get(name, value) != value:
                again = f"{name} is also set in line {lines[name]}. The later one counts"
                log.warning("Line %d of %s: %s. Remove the other.", line, file, again)
            values[name], lines[name] = value, line
        elif values.pop(name, None):
            again = f"{name} is empty here, which takes back line {lines[name]}"
            log.warning("Line %d of %s: %s. Remove one of them.", line, file, again)
    return values


def _entries(file: Path) -> Iterator[tuple[int, Binding]]:
    text = _INVISIBLE.sub("", read_text(file, errors="replace"))  # a comment may hold anything
    for entry in parse_stream(io.StringIO(text)):
        source = entry.original.string
        blank = source[: len(source) - len(source.lstrip())]
        if entry.key or entry.error:
            yield entry.original.line + blank.count("\n"), entry


def _flaw(entry: Binding) -> str | None:
    source = entry.original.string.strip()
    if entry.error and re.match(r"""(export\s+)?\w+\s*=\s*["']""", source):
        lost = ", with the lines up to the next quote" if "\n" in source else ""
        return f"its quote is not closed at the end of the value{lost}. Mend the quotes"
    if entry.value is None or not _NAME.fullmatch(entry.key or ""):
        return "it is not of the form NAME=value. Put each on one line, and # before a comment"
    if "\N{REPLACEMENT CHARACTER}" in entry.value:
        return "its value is not UTF-8 text. Save the file again as UTF-8"
    return None


def _doubt(name: str, value: str) -> str | None:
    if not name.endswith(_TOKEN_NAMES) or "\n" in value:
        return None
    if _SUBSTITUTION.fullmatch(value):
        return f"`$` is not expanded. Give {name} its value here, or in the environment"
    if re.search(r"""[^!-~]|^["']|["',;]$""", value):
        return f"{name} has a space or a stray character. Paste the token alone, after the `=`"
    return None


def _without_typographic_quotes(value: str) -> str:
    found = _TYPOGRAPHIC.fullmatch(value)
    return found[1] if found else value


def _as_meant(name: str, value: str) -> str:
    value = value.strip()
    if name in trust.VARIABLES:
        return os.path.expanduser(value)  # noqa: PTH111 - Path's raises for ~typo
    # In the environment too: `docker run --env-file` keeps the quotes.
    if name.endswith(_TOKEN_NAMES) and (found := _WRAPPED_TOKEN.fullmatch(value)):
        return found[1]
    return value
