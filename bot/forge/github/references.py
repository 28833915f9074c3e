"""Finds the issues, pull requests and CI runs that a text refers to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from bot.forge.github.settings import GitHubSettings, on_server

# In chat, a fence may open and close in the middle of a line.
_FENCED = re.compile(r"(`{3,}|~{3,}).*?(?:\1|\Z)", re.S)
_LINK_LABEL = re.compile(r"\[[^\[\]\n]*\](?=\(http)")
_FIRST_FRAME = re.compile(r"^[ \t>]*#0\s", re.M)
_ANY_FRAME = re.compile(r"^[ \t>]*#\d+[ \t].*", re.M)
# Frames of gdb, sanitizers and PHP, and the steps of a Docker build.
_PLAIN_FRAME = re.compile(
    r"^[ \t>]*#\d+[ \t]+(?:0x|/|\{main\}|[A-Z]:\\|\[internal|\[[\w -]*\d+/\d+\]|\d+\.\d+ "
    r"|DONE \d|CACHED$|ERROR: |\S+ \(.*\) at ).*",
    re.M,
)
_COLOUR = re.compile(r"(?:color|colour|background|fill|stroke)[\"']?\s*[:=]\s*[\"']?#\w+", re.I)
_MENTION = re.compile(
    r"""
      (?P<link> (?:https?://|(?<![\w.-])[\w.-]+\.[a-z]{2,}/) [^\s<>|()\[\]"'`]+ )
    | (?: (?<![\w./-]) (?P<repository>[\w.-]+/[\w.-]+) \#
        | (?<![\w/-]) (?: GH- | (?:issue|PR|pull[ ]request) (?:[ ]?\#|[ ]) )
        | (?<![^\W_]|[&<\#]) \# (?!\d{6})  # six digits or eight are a colour
      )
      (?P<number>[1-9]\d{0,8}) (?![^\W_]|[.,-]\d)
    """,
    re.I | re.X,
)
_ID = r"([1-9]\d{0,17})(?![^\W_])"
_NUMBERED = re.compile(rf"(?:issues|pull)/{_ID}")
_JOB = re.compile(rf"(?:actions/runs/\d+/(?:attempts/\d+/)?job|runs)/{_ID}")
_RUN = re.compile(rf"actions/runs/{_ID}(?:/attempts/{_ID})?")
_CHECK_IN_QUERY = re.compile(rf"\bcheck_run_id={_ID}")


@dataclass(frozen=True)
class IssueReference:
    """A reference to an issue or a pull request. Only GitHub knows which of the two it is."""

    number: int
    anchor: str = field(default="", compare=False)
    """The comment that a link points at."""

    def __str__(self) -> str:
        return f"#{self.number}"


@dataclass(frozen=True)
class RunReference:
    """A reference to a run of GitHub Actions, or to one attempt of it."""

    id: int
    attempt: int | None = None

    def __str__(self) -> str:
        return f"run {self.id}" + (f", attempt {self.attempt}" if self.attempt else "")


@dataclass(frozen=True)
class JobReference:
    """A reference to a job of Actions or another app's check. A job has the id of its check."""

    id: int

    def __str__(self) -> str:
        return f"job {self.id}"


Reference = IssueReference | RunReference | JobReference


def references(text: str, name: str, settings: GitHubSettings) -> list[Reference]:
    """Return what a text names or links to in the repository `name`, in order and once each."""
    found: list[Reference | None] = []
    for mention in _mentions(text):
        if mention["link"]:
            found.append(_linked_reference(_address(mention), name, settings))
        elif (mention["repository"] or name).lower() == name.lower():
            found.append(IssueReference(int(mention["number"])))
    return list(dict.fromkeys(filter(None, found)))


def links(text: str, settings: GitHubSettings) -> list[str]:
    """Return the web addresses in a text, with `OWNER/NAME#12` spelled out as one."""
    found = []
    for mention in _mentions(text):
        if mention["repository"]:
            found.append(f"{settings.url}/{mention['repository']}/issues/{mention['number']}")
        elif link := mention["link"]:
            address = _address(mention)
            # Without a scheme it may be the path of a Go package, as in a stack trace.
            if "://" in link or _linked_repository(address, settings):
                found.append(address)
    return found


def repositories_referred_to(text: str, settings: GitHubSettings) -> list[str]:
    """Return each OWNER/NAME of which the text links to an issue, a pull request or a CI run."""
    mentions = (mention for mention in _mentions(text) if mention["link"])
    names = (_linked_repository(_address(mention), settings) for mention in mentions)
    return [*dict.fromkeys(filter(None, names))]


def _mentions(text: str) -> Iterator[re.Match[str]]:
    """Find the links and numbers in a text, outside code fences, stack traces and colours."""
    frames = _ANY_FRAME if _FIRST_FRAME.search(text) else _PLAIN_FRAME
    for noise in (_FENCED, frames, _COLOUR, _LINK_LABEL):
        text = noise.sub("\n", text)
    return _MENTION.finditer(text)


def _address(mention: re.Match[str]) -> str:
    link = mention["link"].rstrip(".,;:!?*_~")
    return link if "://" in link else f"https://{link}"


def _linked_repository(url: str, settings: GitHubSettings) -> str | None:
    """Return OWNER/NAME if a URL leads to an issue, a pull request or a CI run."""
    parts = on_server(url, settings)
    name = "/".join(parts.path.split("/")[1:3]) if parts else ""
    return name if name and _linked_reference(url, name, settings) else None


def _linked_reference(url: str, name: str, settings: GitHubSettings) -> Reference | None:
    parts = on_server(url, settings)
    prefix = f"/{name.lower()}/"
    if not parts or not parts.path.lower().startswith(prefix):
        return None
    path = parts.path[len(prefix) :]
    if job := _JOB.match(path) or _CHECK_IN_QUERY.search(parts.query):
        return JobReference(int(job[1]))
    if run := _RUN.match(path):
        return RunReference(int(run[1]), int(run[2]) if run[2] else None)
    if numbered := _NUMBERED.match(path):
        return IssueReference(int(numbered[1]), parts.fragment)
    return None
