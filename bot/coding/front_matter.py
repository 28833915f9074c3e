"""Parses the YAML front matter of a skill or a rule file, as leniently as other agents do.

This module loads the YAML library, so import it only inside the function that needs it.
"""

import json
import re

import yaml
from yaml.reader import ReaderError

from bot.problem import Problem

_MAX_CHARACTERS = 20_000
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)
_ENTRY = re.compile(r"^([\w-]+):((?:[ \t].*)?(?:\n+[ \t].*)*)$", re.MULTILINE)
_SURELY_PLAIN = re.compile(r"\w[^:#]*")
_CLOSING_MARKS = {"[": "]", "{": "}", '"': '"', "'": "'"}


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """Return the fields as text, by lower-case key, and the body that follows them.

    Raises a `Problem` that says what is wrong with the front matter.
    """
    opening = _OPENING.match(text)
    if opening is None:
        raise Problem("it does not start with front matter between two lines of `---`")
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        raise Problem("its front matter has no closing line of `---`")
    if closing.start() > _MAX_CHARACTERS:
        raise Problem(f"its front matter is over {_MAX_CHARACTERS:,} characters")

    header = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    header = header.expandtabs(2).replace("\N{NO-BREAK SPACE}", " ")
    try:
        fields = _load(_ENTRY.sub(_quote_if_prose, header)) or {}
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise Problem(f"its front matter is not valid YAML{_error_detail(error)}") from None
    if not isinstance(fields, dict):
        raise Problem("its front matter is not made of `key: value` lines")
    texts = {key.lower(): _one_line(_as_text(value)) for key, value in fields.items()}
    return texts, text[closing.end() :].strip()


def _as_text(value: object) -> str:
    """Return a string as it is, and a list's strings joined by commas. Anything else is empty."""
    items = value if isinstance(value, list) else [value]
    return ", ".join(item for item in items if isinstance(item, str))


def _load(source: str) -> object:
    """Parse YAML with every scalar as a string, so that `name: 2048` and `name: no` are names."""
    return yaml.load(source, yaml.BaseLoader)


def _quote_if_prose(entry: re.Match[str]) -> str:
    """Quote a value that other agents accept unquoted, such as `Use when: it fails`."""
    key, value = entry[1], entry[2].strip()
    if not _is_bare_prose(key, value, entry[0]):
        return entry[0]
    quoted = json.dumps(_one_line(value), ensure_ascii=False)
    return f"{key}: {quoted}" + "\n" * entry[0].count("\n")


def _is_bare_prose(key: str, value: str, entry: str) -> bool:
    """Return whether an entry's value is unquoted prose that YAML would refuse or misread."""
    if not value or value[0] in "|>#" or _SURELY_PLAIN.fullmatch(value):
        return False
    if value[0] in _CLOSING_MARKS and _CLOSING_MARKS[value[0]] not in value[1:]:
        return False
    try:
        alone = _load(entry)
    except yaml.YAMLError:
        return True
    if key.lower() != "description" or not isinstance(alone, dict):
        return False
    # YAML would drop `!word` as a tag, `&word` as an anchor, and all from `#12` on as a comment.
    loses_words = value[0] not in _CLOSING_MARKS and re.search(r"^[!&]|\s#\S", value) is not None
    return loses_words or not isinstance(alone.get(key), str)


def _error_detail(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and (
        mark := error.context_mark or error.problem_mark
    ):
        return f" at line {mark.line + 1} ({_one_line(error.problem or '')[:100]})"
    return " (it holds a control character)" if isinstance(error, ReaderError) else ""


def _one_line(text: str) -> str:
    return " ".join(text.split())
