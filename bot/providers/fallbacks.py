"""Finds a simpler request to try after a vendor's refusal, so that no thread is stuck on it.

A fallback asks for less output, or does without some images, the earlier thinking, a thinking level
or an optional feature. The vendor's error message suggests which.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from bot.agent.messages import AssistantMessage, Message, Thinking
from bot.providers.errors import RequestFailed
from bot.providers.thinking import ThinkingLevel
from bot.providers.wire import OptionalFeature, image_hash, thinking_hash

_ABOUT_IMAGES = re.compile(r"image|(?<![\w-])vision\b|multi-?modal|mmproj", re.IGNORECASE)
_TOO_MANY_IMAGES = re.compile(
    r"too (many images|much media)|(number|count|total size) of (input )?images"
    r"|(at most|up to|more than|maximum of|limit of) \d+ image|total image size",
    re.IGNORECASE,
)
_TOO_MANY_BYTES = re.compile(r"request exceeds the maximum size|payload size", re.IGNORECASE)
_ABOUT_REPLAYED_THINKING = re.compile(
    r"signature|encrypted.content|reasoning_(content|details)|\bitem\b|thinking.{0,30}block",
    re.IGNORECASE,
)
_ABOUT_EFFORT = re.compile(r"think|thought|reasoning|effort|budget|output_config", re.IGNORECASE)
_FEATURE_PATTERNS: dict[OptionalFeature, str] = {
    "thinking summaries": "summar",
    "the one-hour cache": r"\bttl\b",
    "automatic caching": "cache_control",
}
# The model's own limit, as Anthropic, Bedrock, OpenAI, DeepSeek and Groq state it.
_OUTPUT_LIMIT = re.compile(
    r"(?:max_tokens: \d+ > |maximum tokens .{0,40}model limit of |supports at most (?=\d+ comp)"
    r"|range of max_tokens \D+1, |max_\w*tokens.{0,20} less than or equal to `?)(\d+)"
)
_AFFORDABLE = re.compile(r"can only afford (\d+)")
# The input and the output together pass the window, in the words of Anthropic, of OpenAI and
# DeepSeek, and of vLLM.
_NO_ROOM_FOR_OUTPUT = (
    r"context limit: (?P<input>\d+) \+ \d+ > (?P<window>\d+)",
    r"context length is (?P<window>\d+) tokens.{0,80}\((?P<input>\d+) in the messages",
    r"context length is (?P<window>\d+) tokens and your request has (?P<input>\d+) input",
)
_MIN_AFFORDABLE_TOKENS = 1024  # a shorter reply would be cut off, and still be paid for
_MIN_ROOM_TOKENS = 8192  # with less, a summary is the better cure
_NEXT_BEST_LEVEL: dict[ThinkingLevel, ThinkingLevel] = {"off": "low", "max": "high"}

Candidate = tuple[str, "Fallbacks"]
"""A fallback to try: its description for people, and all the fallbacks in force with it."""


@dataclass(frozen=True)
class Fallbacks:
    """The parts of a request that are given up because the server has refused them."""

    refused_levels: frozenset[ThinkingLevel] = frozenset()
    refused_features: frozenset[OptionalFeature] = frozenset()
    withheld: frozenset[int] = frozenset()
    """The hashes of single images and thinking parts to leave out. Later ones are still sent."""
    replays_refused: int = 0
    """How often the server has refused the thinking of earlier replies."""
    output_limit: int | None = None
    """The most output tokens that the model allows."""
    output_room: int | None = None
    """The most output tokens that the credit or the window has room for, in this request only."""

    def max_output(self, wanted: int | None) -> int | None:
        """Return the lowest of `wanted` and the known limits on output, if there is any."""
        return min(filter(None, (wanted, self.output_limit, self.output_room)), default=None)

    @property
    def accepts_thinking(self) -> bool:
        """Whether earlier thinking may still be sent back.

        One refusal may be of a stale signature. A second shows that the server accepts none.
        """
        return self.replays_refused < 2

    def level(self, wanted: ThinkingLevel) -> ThinkingLevel | None:
        """Return `wanted` or the next best level, or None if both have been refused."""
        options = (wanted, _NEXT_BEST_LEVEL.get(wanted, wanted))
        return next((level for level in options if level not in self.refused_levels), None)

    def candidates(
        self, failure: RequestFailed, wanted: ThinkingLevel, messages: Sequence[Message]
    ) -> Iterator[Candidate]:
        """Yield the fallbacks that might mend a failure, the likeliest first."""
        detail = str(failure)
        yield from self._with_less_output(detail)
        if _TOO_MANY_IMAGES.search(detail) or self._images_are_too_large(failure, messages):
            yield from self._without_oldest_images(messages)
        if failure.cause == "overflow":  # its message may mention images only to count them
            return
        # OpenRouter refuses an image with 404, and llama.cpp with 500.
        if failure.status in (400, 404, 415, 422, 500) and _ABOUT_IMAGES.search(detail):
            yield from self._without_images(messages)
        if failure.cause != "request":
            return
        for feature, pattern in _FEATURE_PATTERNS.items():
            if re.search(pattern, detail.lower()):
                refused = self.refused_features | {feature}
                yield f"without {feature}", replace(self, refused_features=refused)
        if _ABOUT_REPLAYED_THINKING.search(detail):
            yield self._without_thinking(messages)
        if _ABOUT_EFFORT.search(detail):
            yield from self._other_levels(wanted)
            yield self._without_thinking(messages)  # the message may be about either
        yield from self._without_images(messages)  # many servers only say that the content is bad

    def _with_less_output(self, detail: str) -> Iterator[Candidate]:
        if found := _OUTPUT_LIMIT.search(detail):
            less = replace(self, output_limit=int(found[1]))
        else:
            less = replace(self, output_room=_output_room(detail))
        before, after = self.max_output(None), less.max_output(None)
        if after and (before is None or after < before):
            yield f"for at most {after:,} tokens of output", less

    def _other_levels(self, wanted: ThinkingLevel) -> Iterator[Candidate]:
        lowered = self
        while level := lowered.level(wanted):
            lowered = replace(lowered, refused_levels=lowered.refused_levels | {level})
            yield "with another thinking level", lowered

    def _without_images(self, messages: Sequence[Message]) -> Iterator[Candidate]:
        old, new = self._images_sent(messages)
        yield "without the new images", self._withholding(new)
        yield "without images", self._withholding(old | new)

    def _without_oldest_images(self, messages: Sequence[Message]) -> Iterator[Candidate]:
        """Yield fallbacks that drop more and more of the oldest images.

        The first drops many at once, because each change to earlier messages loses the vendor's
        cache.
        """
        old, new = self._images_sent(messages)
        hashes = [*(key for key in old if key not in new), *new]
        earlier = len(hashes) - len(new)
        fewest = min(earlier, ceil(len(hashes) / 2)) or len(hashes) // 4 or 1
        for count in range(fewest, len(hashes) + 1):
            yield "without the oldest images", self._withholding(hashes[:count])

    def _images_are_too_large(self, failure: RequestFailed, messages: Sequence[Message]) -> bool:
        """Return whether a request was refused for its bytes, and images are most of them.

        Groq answers 413 for too many tokens as well. Where text is most of a request, a summary
        helps more.
        """
        detail = str(failure)
        is_too_large = failure.status == 413 or _TOO_MANY_BYTES.search(detail)
        if not is_too_large or "token" in detail.lower():
            return False
        old, new = self._images_sent(messages)
        texts = (m.text if isinstance(m, AssistantMessage) else m.content for m in messages)
        return sum((old | new).values()) > sum(map(len, texts))

    def _images_sent(self, messages: Sequence[Message]) -> tuple[dict[int, int], dict[int, int]]:
        """Return the images that the model has answered, and those that it has not yet.

        Each maps an image's hash to its size, oldest first. Withheld images are in neither.
        """
        old: dict[int, int] = {}
        new: dict[int, int] = {}
        for message in messages:
            if not isinstance(message, AssistantMessage):
                for image in message.images:
                    if (key := image_hash(image, message)) not in self.withheld:
                        new[key] = len(image.data)
            elif message.stop_reason not in ("error", "aborted"):
                old.update(new)
                new = {}
        return old, new

    def _without_thinking(self, messages: Sequence[Message]) -> Candidate:
        replies = (message for message in messages if isinstance(message, AssistantMessage))
        parts = (part for reply in replies for part in reply.content if isinstance(part, Thinking))
        fewer = self._withholding(map(thinking_hash, parts))
        counted = replace(fewer, replays_refused=self.replays_refused + 1)
        return "without the earlier thinking", counted

    def _withholding(self, hashes: Iterable[int]) -> "Fallbacks":
        return replace(self, withheld=self.withheld.union(hashes))


def _output_room(detail: str) -> int | None:
    """Return the output tokens that a refusal leaves room for, if a useful reply fits in them."""
    if found := _AFFORDABLE.search(detail):
        room = int(found[1]) * 9 // 10  # other threads spend meanwhile
        return room if room >= _MIN_AFFORDABLE_TOKENS else None
    for pattern in _NO_ROOM_FOR_OUTPUT:
        if found := re.search(pattern, detail):
            room = int(found["window"]) - int(found["input"])
            return room if room >= _MIN_ROOM_TOKENS else None
    return None
