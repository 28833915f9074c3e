"""The variables in a `.env` file and in the environment, as people type and paste them.

A doubtful line gets a warning and stops nothing, since the file may be another program's too.
No message holds a value.
"""

import io
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from adapters.cli.settings.saved_text import misnamed, read_text
from bot.workspace.gate import trust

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
    return saved_variables(file) | given_variables()


def given_variables() -> dict[str, str]:
    given = {name: _as_meant(name, value) for name, value in os.environ.items()}
    return {name: value for name, value in given.items() if value}


def only_tokens(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name.endswith(_TOKEN_NAMES)}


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
