"""What a tool is."""

import re
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

from bot.agent.messages import Image, JsonObject


@dataclass(frozen=True)
class Progress:
    """The latest lines of a tool that is still running."""

    output: str


@dataclass(frozen=True)
class Output:
    """What the model gets to read."""

    content: str
    ok: bool = True
    images: tuple[Image, ...] = ()


ToolStream = AsyncGenerator[Progress | Output, None]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: JsonObject
    execute: Callable[[JsonObject], ToolStream]
    """Yields any progress, then one output. Whatever it raises becomes a failed result."""


def fenced(output: str) -> str:
    """A tool's output as a Markdown block that nothing in it can close."""
    fence = "`" + max(["``", *re.findall("`+", output)], key=len)
    return f"{fence}\n{output.rstrip()}\n{fence}"
