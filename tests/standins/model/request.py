"""A request as tests read it, whichever format it came in."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_IMAGE_TOKENS = 100


@dataclass
class Request:
    body: dict
    api: str = ""
    model: str = ""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # names in any case
    codex: bool = False
    vertex: bool = False
    system: str = ""
    prompts: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)  # base64
    also_read: list[str] = field(default_factory=list)  # tool definitions, calls and reasoning

    @property
    def text(self):
        """Every string in the body, unescaped, tool arguments included."""
        return "\n".join(_strings(self.body))

    @property
    def max_output(self):
        names = ("max_tokens", "max_completion_tokens")
        return next(filter(None, map(self.body.get, names)), None)

    @property
    def tokens(self):
        """Four characters to a token, and a flat rate for an image."""
        read = [self.system, *self.prompts, *self.answers, *self.results, *self.also_read]
        return sum(map(len, read)) // 4 + _IMAGE_TOKENS * len(self.images)


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
