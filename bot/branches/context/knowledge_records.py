"""What a branch's model has been told of the project. They are read along the path."""

from bot.coding.knowledge.reading import Knowledge
from bot.sessions.entries import Record


class Known(Record):
    """What the system prompt was written from. It precedes the `Base`, so every path has it."""

    kind = "known"
    knowledge: Knowledge


class Reloaded(Record):
    """What holds instead. It follows the message that told the model so."""

    kind = "reloaded"
    knowledge: Knowledge


class Briefed(Record):
    """All the subfolders whose instructions the model has been given since a compaction."""

    kind = "briefed"
    compaction: str | None
    digests: dict[str, str]
    """By folder. Empty for a file that gave nothing to tell."""
    earlier: tuple[str, ...] = ()
    """The folders that were given before that compaction."""
