"""The nine kinds of line in a session's log."""

import secrets
from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal

from pydantic import Field, TypeAdapter

from bot.agent.messages import Frozen, JsonObject, Message

FORMAT = 1


def new_id() -> str:
    return secrets.token_hex(6)


class BaseEntry(Frozen):
    """The log sets `parent_id` and `branch` as it appends an entry."""

    type: str
    id: str = Field(default_factory=new_id)
    parent_id: str | None = None
    branch: str = ""
    """Whose entry this is. A branch points at the last entry that bears its name."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class SessionInfo(BaseEntry):
    type: Literal["session_info"] = "session_info"
    format: int = FORMAT


class MessageEntry(BaseEntry):
    type: Literal["message"] = "message"
    message: Message
    sources: tuple[str, ...] = ()
    """The entries that this message passed on to the model."""


class ModelChange(BaseEntry):
    type: Literal["model_change"] = "model_change"
    model: str


class ThinkingLevelChange(BaseEntry):
    type: Literal["thinking_level_change"] = "thinking_level_change"
    level: str


class Compaction(BaseEntry):
    """At replay, the summary takes the place of the messages before `first_kept_id`."""

    type: Literal["compaction"] = "compaction"
    summary: str
    first_kept_id: str | None = None


class BranchSummary(BaseEntry):
    """What was learned on another branch."""

    type: Literal["branch_summary"] = "branch_summary"
    summary: str
    from_id: str


class Label(BaseEntry):
    type: Literal["label"] = "label"
    label: str


class Leaf(BaseEntry):
    """Points its branch at its parent, which may be any earlier entry. A fork starts with one."""

    type: Literal["leaf"] = "leaf"


class Custom(BaseEntry):
    """A `Record` of a higher layer."""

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
    """The typed content of a `custom` entry. The layer that owns one declares it."""

    kind: ClassVar[str]

    def key(self) -> str | None:
        """What the SQLite mirror should find this record by, across sessions."""
        return None

    @classmethod
    def is_kind_of(cls, entry: Entry) -> bool:
        return isinstance(entry, Custom) and entry.kind == cls.kind

    def as_entry(self) -> Custom:
        return Custom(kind=self.kind, key=self.key(), data=self.model_dump(mode="json"))
