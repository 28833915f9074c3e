"""What to give up when a vendor refuses part of a request, so that no thread is stuck on it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from bot.agent.messages import AssistantMessage, Message, Thinking
from bot.providers.errors import RequestFailed
from bot.providers.thinking import ThinkingLevel
from bot.providers.wire import Extra, image_mark, thinking_mark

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
_EXTRAS: dict[Extra, str] = {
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
_LEAST_AFFORDABLE = 1024  # tokens; a shorter reply would be cut off, and still be paid for
_LEAST_ROOM = 8192  # tokens; with less, a summary is the better cure
_NEARER: dict[ThinkingLevel, ThinkingLevel] = {"off": "low", "max": "high"}

Offer = tuple[str, "Fallbacks"]
"""What is given up, in words for people, and all that is conceded then."""


@dataclass(frozen=True)
class Fallbacks:
    levels: frozenset[ThinkingLevel] = frozenset()
    """The thinking levels that were refused."""
    extras: frozenset[Extra] = frozenset()
    withheld: frozenset[int] = frozenset()
    """Single images and thinking parts, so that later ones are still sent."""
    replays_refused: int = 0
    output_limit: int | None = None
    """The most output tokens that the model takes."""
    output_room: int | None = None
    """The most that the credit or the window has room for. Only this request is held to it."""

    def max_output(self, wanted: int | None) -> int | None:
        return min(filter(None, (wanted, self.output_limit, self.output_room)), default=None)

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
        yield from self._with_less_output(words)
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
            if re.search(sign, words.lower()):
                yield f"without {extra}", replace(self, extras=self.extras | {extra})
        if _REPLAY.search(words):
            yield self._without_thinking(messages)
        if _EFFORT.search(words):
            yield from self._other_levels(wanted)
            yield self._without_thinking(messages)  # words about thinking may mean either
        yield from self._without_images(messages)  # many servers only say that the content is bad

    def _with_less_output(self, words: str) -> Iterator[Offer]:
        if found := _OUTPUT_LIMIT.search(words):
            less = replace(self, output_limit=int(found[1]))
        else:
            less = replace(self, output_room=_output_room(words))
        before, after = self.max_output(None), less.max_output(None)
        if after and (before is None or after < before):
            yield f"for at most {after:,} tokens of output", less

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

    def _withholding(self, marks: Iterable[int]) -> "Fallbacks":
        return replace(self, withheld=self.withheld.union(marks))


def _output_room(words: str) -> int | None:
    """Return the output tokens that a refusal leaves room for, if a useful reply fits in them."""
    if found := _AFFORDABLE.search(words):
        room = int(found[1]) * 9 // 10  # other threads spend meanwhile
        return room if room >= _LEAST_AFFORDABLE else None
    for pattern in _NO_ROOM_FOR_OUTPUT:
        if found := re.search(pattern, words):
            room = int(found["window"]) - int(found["input"])
            return room if room >= _LEAST_ROOM else None
    return None
