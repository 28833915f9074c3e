"""What each tool accepts: the schema that a model is shown, and the check of what it sends."""

from functools import cache
from typing import Any, Self

from pydantic import Field, ValidationError

from bot.agent.messages import Frozen, JsonObject
from bot.coding.output import MAX_LINES
from bot.problem import Problem

_PATH = "Relative to /workspace, or absolute"


class Arguments(Frozen):
    @classmethod
    def parse(cls, arguments: JsonObject) -> Self:
        # Many models send null for an argument that they mean to leave out.
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = [f"{_place(fault['loc'])}: {fault['msg']}." for fault in error.errors()]
            names = ", ".join(
                name if field.is_required() else f"{name} (optional)"
                for name, field in cls.model_fields.items()
            )
            raise Problem(f"Nothing ran. {' '.join(faults[:5])} The arguments: {names}.") from None

    @classmethod
    @cache
    def plain_schema(cls) -> JsonObject:
        """Without references, which some vendors refuse, or titles, which only cost tokens."""
        schema = cls.model_json_schema()
        definitions = schema.pop("$defs", {})

        def plain(node: dict[str, Any]) -> JsonObject:
            if "$ref" in node:
                return plain(definitions[node["$ref"].rpartition("/")[2]])
            return {
                key: plain(value) if isinstance(value, dict) else value
                for key, value in node.items()
                if key != "title"
            }

        return plain(schema)


class Read(Arguments):
    path: str = Field(min_length=1, description=_PATH)
    offset: int = Field(default=1, ge=1, description="The first line to show, counted from 1")
    limit: int = Field(default=MAX_LINES, ge=1, description="How many lines to show at most")


class Write(Arguments):
    path: str = Field(min_length=1, description=_PATH)
    content: str = Field(description="The whole file")


class Replacement(Frozen):
    old: str = Field(alias="oldText", description="Exact text that occurs once in the file")
    new: str = Field(alias="newText", description="What takes its place")


class Edit(Arguments):
    path: str = Field(min_length=1, description=_PATH)
    edits: list[Replacement] = Field(min_length=1)


class Bash(Arguments):
    command: str = Field(min_length=1)
    timeout: float = Field(default=120, ge=0.1, le=3600, description="In seconds")


def _place(location: tuple[int | str, ...]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return "".join(steps).removeprefix(".")
