"""What each tool accepts: the schema that a model is shown, and the check of what it sends."""

import re
from functools import cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, JsonValue, ValidationError
from pydantic.json_schema import SkipJsonSchema

from bot.agent.messages import Frozen, JsonObject
from bot.coding.calls import MAX_TIMEOUT, translated_arguments
from bot.coding.output import MAX_LINES
from bot.problem import Problem

_PATH = "Relative to /workspace, or absolute"

_CHANGES_THE_MEANING = re.compile(
    r"""(is|use|as|no)?(
        dryrun|preview|check(only)?|validateonly|simulate|append|prepend|insert.*|position
      | mode|permissions|executable|encoding|base64|binary|regexp?|pattern|flags
      | ignorecase|caseinsensitive|count|occurrences?|index|nth|(max)?replacements
      | lines?(numbers?)?|(start|end)(line)?|range|offset|tail|after|before|delete
      | (old|new)(text|string|str).+|command|stdin|input|env|background|user|sudo|host|container
      | createonly|ifnotexists|exclusive|cwd|workdir|dir(ectory)?
    )""",
    re.VERBOSE,
)
"""Keys that a tool does not have, and without which a call would do something else."""
_USUAL_VALUES = {
    "mode": ("w", "write", "overwrite", "rewrite", "replace", "text"),
    "encoding": ("utf-8", "utf8"),
    "count": ("1",),
}
_ON_BY_DEFAULT = ("overwrite", "casesensitive", "matchcase")

# Some servers turn an argument that looks like a number into one.
_Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class Arguments(Frozen):
    @classmethod
    def parse(cls, arguments: JsonObject) -> tuple[Self, list[str]]:
        """Return the checked arguments, and the unknown keys that were left out of them."""
        ignored: list[str] = []
        try:
            given = translated_arguments(cls.__name__.lower(), arguments)
            if isinstance(edits := given.get("edits"), list):
                given["edits"] = [_known(Replacement, edit, ignored) for edit in edits]
            return cls.model_validate(_known(cls, given, ignored)), ignored
        except Problem as problem:
            faults = [str(problem)]
        except ValidationError as error:
            faults = [f"{_place(fault['loc'])}: {fault['msg']}." for fault in error.errors()]
        schema: dict[str, Any] = cls.plain_schema()
        names = ", ".join(
            name if name in schema["required"] else f"{name} (optional)"
            for name in schema["properties"]
        )
        raise Problem(f"Nothing ran. {' '.join(faults[:5])} The arguments: {names}.")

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
    content: _Text = Field(description="The whole file")


class Replacement(Frozen):
    old: _Text = Field(alias="oldText", description="Exact text that occurs once in the file")
    new: _Text = Field(alias="newText", description="What takes its place")
    # No model is shown the fields below. They serve the calls that other agents' tools take.
    replace_all: SkipJsonSchema[bool] = False
    expected_replacements: SkipJsonSchema[int | None] = Field(None, ge=1)
    after_line: SkipJsonSchema[int | None] = Field(None, ge=0)


class Edit(Arguments):
    path: str = Field(min_length=1, description=_PATH)
    edits: list[Replacement] = Field(min_length=1)
    in_order: SkipJsonSchema[bool] = False  # each edit sees the result of those before it


class Bash(Arguments):
    command: str = Field(min_length=1)
    timeout: float = Field(default=120, ge=0.1, le=MAX_TIMEOUT, description="In seconds")


def _known(model: type[BaseModel], given: JsonValue, ignored: list[str]) -> JsonObject:
    """Return the keys that are fields of the model, and add the others to `ignored`."""
    assert isinstance(given, dict)
    fields = {field.alias or name for name, field in model.model_fields.items()}
    for key in sorted(given.keys() - fields):
        word, value = re.sub(r"[_-]", "", key).lower(), str(given[key]).lower()
        is_off = value in ("", "false", "0", "[]", "{}")
        if word in _ON_BY_DEFAULT:
            matters = value == "false"
        else:
            is_usual = is_off or value in _USUAL_VALUES.get(word, ())
            matters = not is_usual and bool(_CHANGES_THE_MEANING.fullmatch(word))
        if matters:
            raise Problem(f"This tool has no {key}, and would do something else without it.")
        if not is_off and key not in ignored:
            ignored.append(key)
    return {key: value for key, value in given.items() if key in fields}


def _place(location: tuple[int | str, ...]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return "".join(steps).removeprefix(".")
