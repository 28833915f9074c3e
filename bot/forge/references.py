"""Finds the issues, pull requests and CI runs that a text refers to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bot.forge.settings import ForgeSettings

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
    | (?: (?<![\w./-]) (?P<repository>[\w.-]+(?:/[\w.-]+){1,20}) \#
        | (?<![\w/-]) (?: GH- | issue (?:[ ]?\#|[ ]) )
        | (?<![\w/-]) (?P<pull> (?:PR|MR|(?:pull|merge)[ ]request) (?:[ ]?[\#!]|[ ]) )
        | (?<![^\s(\[]) (?P<bang>!)
        | (?<![^\W_]|[&<\#]) \# (?!\d{6})  # six digits or eight are a colour
      )
      (?P<number>[1-9]\d{0,8}) (?![^\W_]|[.,-]\d)
    """,
    re.I | re.X,
)
_ID = r"([1-9]\d{0,17})(?![^\W_])"


@dataclass(frozen=True)
class IssueReference:
    """A reference to an issue or a pull request. Only the forge knows which of the two it is."""

    number: int
    anchor: str = field(default="", compare=False)
    """The comment that a link points at."""

    def __str__(self) -> str:
        return f"#{self.number}"


@dataclass(frozen=True)
class PullReference:
    """A reference to a pull request, on a forge that numbers those apart from its issues."""

    number: int
    anchor: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"!{self.number}"


@dataclass(frozen=True)
class RunReference:
    """A reference to a run or a pipeline of the forge's own CI, or to one attempt of it."""

    id: int
    attempt: int | None = None

    def __str__(self) -> str:
        return f"run {self.id}" + (f", attempt {self.attempt}" if self.attempt else "")


@dataclass(frozen=True)
class JobReference:
    """A reference to one job of such a run or, on GitHub, to another app's check."""

    id: int

    def __str__(self) -> str:
        return f"job {self.id}"


TopicReference = IssueReference | PullReference
CiReference = RunReference | JobReference
Reference = TopicReference | CiReference


def pull_reference(number: int, settings: ForgeSettings, anchor: str = "") -> TopicReference:
    """Return the reference to a pull request, which equals any other reference to that one."""
    return (IssueReference if settings.SHARES_NUMBERS else PullReference)(number, anchor)


def references(text: str, name: str, settings: ForgeSettings) -> list[Reference]:
    """Return what a text names or links to in the repository `name`, in order and once each."""
    found: list[Reference | None] = []
    for mention in _mentions(text):
        if mention["link"]:
            linked, reference = _linked(_address(mention), settings)
            found.append(reference if linked.lower() == name.lower() else None)
        elif mention["pull"] or mention["bang"]:
            if mention["pull"] or not settings.SHARES_NUMBERS:
                found.append(pull_reference(int(mention["number"]), settings))
        elif (mention["repository"] or name).lower() == name.lower():
            found.append(IssueReference(int(mention["number"])))
    return list(dict.fromkeys(filter(None, found)))


def links(text: str, forges: Sequence[ForgeSettings]) -> list[str]:
    """Return the web addresses in a text, with `OWNER/NAME#12` spelled out for each forge."""
    found = []
    for mention in _mentions(text):
        if mention["repository"]:
            path = f"{mention['repository']}/issues/{mention['number']}"
            found += [f"{settings.url}/{path}" for settings in forges]
        elif link := mention["link"]:
            address = _address(mention)
            # Without a scheme it may be the path of a Go package, as in a stack trace.
            if "://" in link or any(_linked(address, settings)[1] for settings in forges):
                found.append(address)
    return found


def repositories_referred_to(text: str, settings: ForgeSettings) -> list[str]:
    """Return each OWNER/NAME of which the text links to an issue, a pull request or a CI run."""
    mentions = (mention for mention in _mentions(text) if mention["link"])
    names = (_linked(_address(mention), settings)[0] for mention in mentions)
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


def _linked(url: str, settings: ForgeSettings) -> tuple[str, Reference | None]:
    """Return the repository and the issue, pull request or CI run that a URL leads to, if any."""
    if (parts := settings.on_server(url)) is None:
        return "", None
    name = r"[^/]+(?:/[^/]+){1,20}?" if settings.NESTS_GROUPS else "[^/]+/[^/]+"
    for kind, page in settings.PAGES.items():
        if found := re.match(f"/({name})/{page.replace('ID', _ID)}", f"{parts.path}?{parts.query}"):
            number, *attempt = (int(each) for each in found.groups()[1:] if each)
            by_kind: dict[str, Reference] = {
                "job": JobReference(number),
                "run": RunReference(number, *attempt),
                "issue": IssueReference(number, parts.fragment),
                "pull": pull_reference(number, settings, parts.fragment),
            }
            return found[1], by_kind[kind]
    return "", None
