"""The nine types of entry in a session's log, and the records that higher layers store in it."""

import secrets
from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal

from pydantic import Field, TypeAdapter

from bot.agent.messages import Frozen, JsonObject, Message

FORMAT = 1
"""The version of the log's format. forkbot refuses to open a log with a higher one."""


def new_id() -> str:
    """Return a random id of twelve hexadecimal digits."""
    return secrets.token_hex(6)


class BaseEntry(Frozen):
    """One line of a session's log. The log sets `parent_id` and `branch` as it appends it."""

    type: str
    id: str = Field(default_factory=new_id)
    parent_id: str | None = None
    branch: str = ""
    """The branch that wrote the entry. A branch points at the last entry that bears its name."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class SessionInfo(BaseEntry):
    """The first entry of every log."""

    type: Literal["session_info"] = "session_info"
    format: int = FORMAT


class MessageEntry(BaseEntry):
    """A message of the conversation with the model."""

    type: Literal["message"] = "message"
    message: Message
    sources: tuple[str, ...] = ()
    """The ids of the entries, such as people's prompts, that this message gave to the model."""


class ModelChange(BaseEntry):
    type: Literal["model_change"] = "model_change"
    model: str


class ThinkingLevelChange(BaseEntry):
    type: Literal["thinking_level_change"] = "thinking_level_change"
    level: str


class Compaction(BaseEntry):
    """A summary that replaces the messages before `first_kept_id`, or all if that is None."""

    type: Literal["compaction"] = "compaction"
    summary: str
    first_kept_id: str | None = None


class BranchSummary(BaseEntry):
    """A summary of what was learned on another branch, which the model gets as a message."""

    type: Literal["branch_summary"] = "branch_summary"
    summary: str
    from_id: str


class Label(BaseEntry):
    """Sets the title of its branch."""

    type: Literal["label"] = "label"
    label: str


class Leaf(BaseEntry):
    """Moves its branch to its parent, which may be any earlier entry. A fork starts with one."""

    type: Literal["leaf"] = "leaf"


class Custom(BaseEntry):
    """The stored form of a `Record`."""

    type: Literal["custom"] = "custom"
    kind: str
    key: str | None = None
    data: JsonObject


Entry = Annotated[
    SessionInfo
    | MessageEntry
    | ModelChange
    | ThinkingLevelChange
    | Compaction
    | BranchSummary
    | Label
    | Leaf
    | Custom,
    Field(discriminator="type"),
]
ENTRY: TypeAdapter[Entry] = TypeAdapter(Entry)


class Record(Frozen):
    """The typed content of a `custom` entry. Each layer declares the kinds that it needs.

    `kind` and the names of the fields are stored, so renaming one keeps old sessions from opening.
    """

    kind: ClassVar[str]

    def key(self) -> str | None:
        """Return the key by which the index finds this record in any session, if it needs one."""
        return None

    @classmethod
    def is_kind_of(cls, entry: Entry) -> bool:
        """Return whether an entry holds a record of this class."""
        return isinstance(entry, Custom) and entry.kind == cls.kind

    def as_entry(self) -> Custom:
        return Custom(kind=self.kind, key=self.key(), data=self.model_dump(mode="json"))
