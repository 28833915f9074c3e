"""What to give up when a vendor refuses part of a request, so that no thread is stuck on it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from bot.agent.messages import AssistantMessage, Message, Thinking
from bot.providers.failures import RequestFailed
from bot.providers.recipient import image_mark, thinking_mark
from bot.providers.thinking import ThinkingLevel
from bot.providers.wire import Extra

_IMAGES = re.compile(r"image|(?<![\w-])vision\b|multi-?modal|mmproj", re.IGNORECASE)
_TOO_MANY_IMAGES = re.compile(
    r"too (many images|much media)|(number|count|total size) of (input )?images"
    r"|(at most|up to|more than|maximum of|limit of) \d+ image|total image size",
    re.IGNORECASE,
)
_TOO_MANY_BYTES = re.compile(r"request exceeds the maximum size|payload size", re.IGNORECASE)
_REPLAY = re.compile(
    r"signature|encrypted.content|reasoning_(content|details)|\bitem\b|thinking.{0,30}block",
    re.IGNORECASE,
)
_EFFORT = re.compile(r"think|thought|reasoning|effort|budget|output_config", re.IGNORECASE)
_EXTRAS: dict[Extra, str] = {"thinking summaries": "summar", "automatic caching": "cache_control"}
_NEARER: dict[ThinkingLevel, ThinkingLevel] = {"off": "low", "max": "high"}

Offer = tuple[str, "Concessions"]
"""What is given up, in words for people, and all that is conceded then."""


@dataclass(frozen=True)
class Concessions:
    levels: frozenset[ThinkingLevel] = frozenset()
    """The thinking levels that were refused."""
    extras: frozenset[Extra] = frozenset()
    withheld: frozenset[int] = frozenset()
    """Single images and thinking parts, so that later ones are still sent."""
    replays_refused: int = 0

    @property
    def takes_thinking(self) -> bool:
        """One refusal may be of a stale signature. A second shows that it takes none back."""
        return self.replays_refused < 2

    def level(self, wanted: ThinkingLevel) -> ThinkingLevel | None:
        options = (wanted, _NEARER.get(wanted, wanted))
        return next((level for level in options if level not in self.levels), None)

    def further(
        self, failure: RequestFailed, wanted: ThinkingLevel, messages: Sequence[Message]
    ) -> Iterator[Offer]:
        """What might mend the failure, likeliest first."""
        words = str(failure)
        if _TOO_MANY_IMAGES.search(words) or self._images_weigh_too_much(failure, messages):
            yield from self._without_oldest_images(messages)
        if failure.cause == "overflow":  # whose words may count the images
            return
        # OpenRouter refuses an image with 404, and llama.cpp with 500.
        if failure.status in (400, 404, 415, 422, 500) and _IMAGES.search(words):
            yield from self._without_images(messages)
        if failure.cause != "request":
            return
        for extra, sign in _EXTRAS.items():
            if sign in words.lower():
                yield f"without {extra}", replace(self, extras=self.extras | {extra})
        if _REPLAY.search(words):
            yield self._without_thinking(messages)
        if _EFFORT.search(words):
            yield from self._other_levels(wanted)
            yield self._without_thinking(messages)  # words about thinking may mean either
        yield from self._without_images(messages)  # many servers only say that the content is bad

    def _other_levels(self, wanted: ThinkingLevel) -> Iterator[Offer]:
        lowered = self
        while level := lowered.level(wanted):
            lowered = replace(lowered, levels=lowered.levels | {level})
            yield "with another thinking level", lowered

    def _without_images(self, messages: Sequence[Message]) -> Iterator[Offer]:
        old, new = self._images_sent(messages)
        yield "without the new images", self._withholding(new)
        yield "without images", self._withholding(old | new)

    def _without_oldest_images(self, messages: Sequence[Message]) -> Iterator[Offer]:
        """Many at once, because each change to earlier messages costs the vendor's cache."""
        old, new = self._images_sent(messages)
        marks = [*(mark for mark in old if mark not in new), *new]
        earlier = len(marks) - len(new)
        fewest = min(earlier, ceil(len(marks) / 2)) or len(marks) // 4 or 1
        for count in range(fewest, len(marks) + 1):
            yield "without the oldest images", self._withholding(marks[:count])

    def _images_weigh_too_much(self, failure: RequestFailed, messages: Sequence[Message]) -> bool:
        """Groq answers 413 for tokens too, and where text is most of a request, a summary helps."""
        words = str(failure)
        if "token" in words.lower() or not (failure.status == 413 or _TOO_MANY_BYTES.search(words)):
            return False
        old, new = self._images_sent(messages)
        texts = (m.text if isinstance(m, AssistantMessage) else m.content for m in messages)
        return sum((old | new).values()) > sum(map(len, texts))

    def _images_sent(self, messages: Sequence[Message]) -> tuple[dict[int, int], dict[int, int]]:
        """The size of each by its mark, oldest first: those that were answered, and the rest."""
        old: dict[int, int] = {}
        new: dict[int, int] = {}
        for message in messages:
            if not isinstance(message, AssistantMessage):
                for image in message.images:
                    if (mark := image_mark(image, message)) not in self.withheld:
                        new[mark] = len(image.data)
            elif message.stop_reason not in ("error", "aborted"):
                old.update(new)
                new = {}
        return old, new

    def _without_thinking(self, messages: Sequence[Message]) -> Offer:
        replies = (message for message in messages if isinstance(message, AssistantMessage))
        parts = (part for reply in replies for part in reply.content if isinstance(part, Thinking))
        fewer = self._withholding(map(thinking_mark, parts))
        return "without the earlier thinking", replace(
            fewer, replays_refused=self.replays_refused + 1
        )

    def _withholding(self, marks: Iterable[int]) -> "Concessions":
        return replace(self, withheld=self.withheld.union(marks))
