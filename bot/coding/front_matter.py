"""The YAML at the top of a skill or a rule file, read as its author meant it."""

import json
import re

import yaml
from yaml.reader import ReaderError

from bot.coding.instructions import one_line
from bot.problem import Problem

_MAX_CHARACTERS = 20_000
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)
_ENTRY = re.compile(r"^([\w-]+):((?:[ \t].*)?(?:\n+[ \t].*)*)$", re.MULTILINE)
_SURELY_PLAIN = re.compile(r"\w[^:#]*")
_CLOSERS = {"[": "]", "{": "}", '"': '"', "'": "'"}


def split(text: str) -> tuple[dict[str, str], str]:
    """Return the fields as text, by lower-case key, and the body. Raises what is wrong."""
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
        fields = _load(_ENTRY.sub(_as_meant, header)) or {}
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise Problem(f"its front matter is not valid YAML{_whereabouts(error)}") from None
    if not isinstance(fields, dict):
        raise Problem("its front matter is not made of `key: value` lines")
    texts = {key.lower(): one_line(_as_text(value)) for key, value in fields.items()}
    return texts, text[closing.end() :].strip()


def _as_text(value: object) -> str:
    """Return a string as it is, the strings of a list with commas between, and nothing else."""
    items = value if isinstance(value, list) else [value]
    return ", ".join(item for item in items if isinstance(item, str))


def _load(source: str) -> object:
    """Every scalar stays a string, so that `name: 2048` and `name: no` are names."""
    return yaml.load(source, yaml.BaseLoader)


def _as_meant(entry: re.Match[str]) -> str:
    """Quotes the prose that other agents accept bare, such as `Use when: it fails`."""
    key, value = entry[1], entry[2].strip()
    if not _is_bare_prose(key, value, entry[0]):
        return entry[0]
    quoted = json.dumps(one_line(value), ensure_ascii=False)
    return f"{key}: {quoted}" + "\n" * entry[0].count("\n")


def _is_bare_prose(key: str, value: str, entry: str) -> bool:
    if not value or value[0] in "|>#" or _SURELY_PLAIN.fullmatch(value):
        return False
    if value[0] in _CLOSERS and _CLOSERS[value[0]] not in value[1:]:
        return False
    try:
        alone = _load(entry)
    except yaml.YAMLError:
        return True
    if key.lower() != "description" or not isinstance(alone, dict):
        return False
    # YAML would drop `!word` as a tag, `&word` as an anchor, and all from `#12` on as a comment.
    loses_words = value[0] not in _CLOSERS and re.search(r"^[!&]|\s#\S", value) is not None
    return loses_words or not isinstance(alone.get(key), str)


def _whereabouts(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and (
        mark := error.context_mark or error.problem_mark
    ):
        return f" at line {mark.line + 1} ({one_line(error.problem or '')[:100]})"
    return " (it holds a control character)" if isinstance(error, ReaderError) else ""
