"""Reads a TOML file into a table, or names each mistake with its line and its remedy."""

import re
import tomllib
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from adapters.cli.settings.saved_text import read_text
from bot.problem import Problem
from bot.settings import Table, UnknownKey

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
