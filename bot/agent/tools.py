"""What a tool is, and what it yields while it runs."""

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
    """A tool's final output, which the model reads."""

    content: str
    ok: bool = True
    images: tuple[Image, ...] = ()


ToolStream = AsyncGenerator[Progress | Output, None]


@dataclass(frozen=True)
class Tool:
    """A function that the model may call. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str
    schema: JsonObject
    execute: Callable[[JsonObject], ToolStream]
    """Yields any progress, then one output. Whatever it raises becomes a failed result."""


def fenced(output: str) -> str:
    """Return a tool's output as a Markdown code block that nothing in the output can close."""
    fence = "`" + max(["``", *re.findall("`+", output)], key=len)
    return f"{fence}\n{output.rstrip()}\n{fence}"
