"""Decides what an event on a forge asks for. Whether its author may ask is decided elsewhere."""

import re
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Literal

from bot.branches.settings import RepoSettings
from bot.forge.items import ForgeEvent
from bot.forge.text import mark_in, shortened, visible_markdown
from bot.render.text.markdown_parser import MarkdownParser
from bot.sessions.entries import Record

Cause = Literal["mention", "label", "new_pull"]

_MAX_CHARACTERS = 20_000
# CommonMark knows neither GitLab's fenced quotation nor what these HTML tags mean.
_OTHER_QUOTATION = re.compile(
    r"^>>>[ \t]*$.*?(?:^>>>[ \t]*$|\Z)|<(blockquote|code|pre)\b.*?(?:</\1>|\Z)", re.I | re.M | re.S
)
_ASKS_FOR_REVIEW = re.compile(
    r"[\s,:]*(?:(?:please|(?:can|could|would|will) you),?\s+)*(?:re-?)?review(?![\w'’/-]|\.\w)",
    re.I,
)


@dataclass(frozen=True)
class Trigger:
    """A reason to start one run."""

    event: ForgeEvent
    cause: Cause
    is_review: bool

    @property
    def key(self) -> str:
        """Unique within the repository. A new pull request can also have a mention."""
        return f"{self.event.key}/{self.cause}"

    @property
    def has_edited_words(self) -> bool:
        """If so, it starts nothing: not every forge tells whether the edit was the author's."""
        return self.cause == "mention" and self.event.is_edited

    @property
    def words(self) -> str:
        """What the person wrote to forkbot, as the forge's page shows it."""
        is_mention = self.cause == "mention"
        return shortened(visible_markdown(self.event.text), _MAX_CHARACTERS) if is_mention else ""

    @property
    def mark(self) -> str:
        """The key of the comment that says why no run has started."""
        return sha256(self.key.encode()).hexdigest()[:16]


class ForgeTriggered(Record):
    """Something on the forge has given this branch work, and starts no more."""

    kind = "forge_triggered"
    topic: str
    """As `topic_key` returns it."""
    trigger: str
    url: str
    time: datetime
    is_review: bool

    def key(self) -> str:
        return f"{self.topic}{self.trigger}"


def topic_key(repository_url: str, number: int, *, is_pull: bool) -> str:
    """Return the prefix under which the index has the triggers of an issue or a pull request."""
    return f"{repository_url.lower()} {'pull' if is_pull else 'issue'} {number} "


def triggers_in(event: ForgeEvent, login: str, repo: RepoSettings) -> list[Trigger]:
    """Return what an event asks for. `login` is that of forkbot's account.

    A person may share that account. So forkbot knows its own comments by their mark.
    """
    if event.by_bot or mark_in(event.text):
        return []
    if event.kind == "label":
        is_ours = event.text.casefold() == repo.forge_label.casefold()
        return [Trigger(event, "label", event.is_pull)] if is_ours else []
    found = []
    if rests := after_mentions(event.text, login):
        is_review = event.is_pull and any(map(_ASKS_FOR_REVIEW.match, rests))
        found.append(Trigger(event, "mention", is_review))
    if event.kind == "opened" and event.is_pull and repo.review_new_pulls:
        found.append(Trigger(event, "new_pull", is_review=True))
    return found


def after_mentions(markdown: str, login: str) -> list[str]:
    """Return the words that follow each mention of an account, outside quotations and code."""
    name = login.removesuffix("[bot]")  # people mention a GitHub App with or without that
    if name.lower() not in markdown.replace("\\", "").lower():
        return []
    mention = re.compile(rf"(?<![\w/@.=+-])@{re.escape(name)}(?:\[bot\])?(?![\w/-]|\.\w)", re.I)
    prose = _prose_of(markdown)
    return [prose[found.end() : found.end() + 100] for found in mention.finditer(prose)]


def _prose_of(markdown: str) -> str:
    """Return the words that a text says in its own voice, with a mark for each thing left out."""
    parts, quotations = [], 0
    for block in MarkdownParser().parse(_OTHER_QUOTATION.sub("…", visible_markdown(markdown))):
        if block.type.startswith("blockquote"):
            quotations += block.nesting
        elif block.type == "inline" and not quotations:
            for span in block.children or ():
                is_left_out = span.type in ("code_inline", "image")
                parts.append("…" if is_left_out else " " if "break" in span.type else span.content)
            parts.append("\n")
    return "".join(parts)
