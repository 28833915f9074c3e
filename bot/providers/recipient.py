"""Whom a history is for, and what they can read."""

import re
from dataclasses import dataclass

from bot.agent.messages import AssistantMessage, Image, Thinking, ToolResult, UserMessage

MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")


@dataclass(frozen=True)
class Rules:
    """Where the formats differ on what a history may hold."""

    call_id: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,40}")
    user_after_results: bool = True
    user_after_user: bool = True
    images_in_results: bool = False
    unreadable_images: tuple[str, ...] = ()
    thinking_last: bool = False
    """Whether a reply may end in thinking."""
    thinking_bound: bool = False
    """Whether a signature also covers the parts before it, so that changing one voids it."""
    family: str | None = None
    """Models whose names start with this get each other's thinking: the vendor sorts it out."""


@dataclass(frozen=True)
class Recipient:
    provider: str
    api: str
    model: str
    rules: Rules
    images: bool = True
    withheld: frozenset[int] = frozenset()
    """The marks of images and thinking that it has refused."""
    takes_thinking: bool = True

    def sees(self, image: Image, message: UserMessage | ToolResult) -> bool:
        readable = self.images and image.media_type not in self.rules.unreadable_images
        return readable and not (self.withheld and image_mark(image, message) in self.withheld)

    def signed(self, thinking: Thinking, reply: AssistantMessage) -> bool:
        """Two providers with one format and one model name still have different keys."""
        family = self.rules.family
        related = family and reply.model.startswith(family) and self.model.startswith(family)
        return (
            self.takes_thinking
            and reply.api == self.api
            and (reply.model == self.model or bool(related))
            and thinking.opaque.get("provider", self.provider) == self.provider
            and not (self.withheld and thinking_mark(thinking) in self.withheld)
        )


def image_mark(image: Image, message: UserMessage | ToolResult) -> int:
    """With its message, so that an image that is attached or read again is tried again."""
    call = message.tool_call_id if isinstance(message, ToolResult) else ""
    return hash((image.data, message.content, call))


def thinking_mark(part: Thinking) -> int:
    return hash((part.text, repr(part.opaque)))
