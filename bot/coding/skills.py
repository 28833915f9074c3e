"""Skills in the Agent Skills format: finding them on a shelf, and reading one.

The YAML at the top of a skill or a rule file, read as its author meant it.
"""

import json
import posixpath
import re
from collections.abc import Sequence

import yaml
from yaml.reader import ReaderError

from bot.agent.messages import Frozen
from bot.coding.instructions import Fault, digest, one_line, text_of
from bot.coding.output import Mask
from bot.problem import Problem
from bot.workspace.files import DANGLING, Found, Listing, Shelf, Unreadable

FOLDERS = tuple(
    f".{agent}/skills"
    for agent in ("agents", "claude", "tau", "codex", "cursor", "gemini", "github")
)
"""A repository's. Of two skills with one name, the one in the earlier folder wins."""
MAX_DESCRIPTION = 1024
_MAX_BODY = 50_000
_MAX_NAME = 64
_MOST_FOLDERS = 1000
_DEEPEST = 3
_YES = ("true", "yes", "on")


class Skill(Frozen):
    name: str
    description: str
    path: str
    """Of its SKILL.md, in the sandbox."""
    listed: bool
    """Whether the model is told of it. People can run it either way."""
    digest: str
    body: str | None

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)


async def find_skills(shelf: Shelf, roots: Sequence[str]) -> tuple[list[str], list[Fault]]:
    """The path of each SKILL.md, in the order of the roots. The shelf is asked once a level."""
    files: list[str] = []
    faults: list[Fault] = []
    level, room = list(roots), _MOST_FOLDERS
    for depth in range(_DEEPEST + 1):
        deeper = []
        for folder, found in zip(level, await shelf(level), strict=True):
            if found == DANGLING and not depth:
                continue  # git keeps no empty folder, so this is a link to one with no skills yet
            if isinstance(found, Unreadable):
                faults.append(Fault(path=folder, reason=found.reason))
            elif found is None and depth:
                faults.append(Fault(path=folder, reason="it is a submodule. `!reload` reads it"))
            elif isinstance(found, Listing):
                file = _skill_file(folder, found)
                if file and depth:
                    files.append(file)
                    continue
                if file:
                    faults.append(Fault(path=file, reason="a skill needs a folder of its own"))
                elif misnamed := _skill_file(folder, found, "skill.md.txt"):
                    faults.append(Fault(path=misnamed, reason="take the `.txt` off its name"))
                deeper += _subfolders(folder, found) if depth < _DEEPEST else []
        if len(deeper) > room:
            reason = f"it and those after it are past the limit of {_MOST_FOLDERS:,} folders"
            faults.append(Fault(path=deeper[room], reason=reason))
        level = deeper[:room]
        room -= len(level)
        if not level:
            break
    return [file for root in roots for file in files if file.startswith(root)], faults


def parse_skill(path: str, found: Found, mask: Mask) -> Skill:
    """Raises what is wrong. A name that only breaks the format's rules of style is accepted."""
    # loads the YAML library

    text = text_of(found, mask)
    fields, body = split(text)
    description = mask(fields.get("description", ""))
    if not description:
        raise Problem("its front matter has no `description`")
    if len(body) > _MAX_BODY:
        body = f"{body[:_MAX_BODY]}\n[It goes on. Read the rest with `read`.]"
    folder = posixpath.basename(posixpath.dirname(path))
    return Skill(
        name=_one_word(mask(fields.get("name", ""))) or _one_word(mask(folder)) or "skill",
        description=description[:MAX_DESCRIPTION],
        path=mask(path),
        listed=_one_word(fields.get("disable-model-invocation", "")).lower() not in _YES,
        digest=digest(text),
        body=body,
    )


def _one_word(name: str) -> str:
    return re.sub(r"[^\w.:+-]+", "-", name).strip("-")[:_MAX_NAME]


def _skill_file(folder: str, listing: Listing, wanted: str = "skill.md") -> str | None:
    names = (name.removesuffix("/") for name in listing.names)
    return next((posixpath.join(folder, n) for n in names if n.lower() == wanted), None)


def _subfolders(folder: str, listing: Listing) -> list[str]:
    return [
        posixpath.join(folder, name[:-1])
        for name in listing.names
        if name.endswith("/") and not name.startswith(".") and name != "node_modules/"
    ]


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
