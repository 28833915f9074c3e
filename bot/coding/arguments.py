"""Defines each tool's arguments: the schema that the model sees, and the check of what it sends.

A subclass of `Arguments` has its tool's name. The subclasses have no docstrings, because pydantic
would put those in the schema.
"""

import re
from functools import cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, JsonValue, ValidationError
from pydantic.json_schema import SkipJsonSchema

from bot.agent.messages import Frozen, JsonObject
from bot.coding.calls import MAX_TIMEOUT, translate_arguments
from bot.coding.output import MAX_LINES
from bot.problem import Problem

_PATH_DESCRIPTION = "Relative to /workspace, or absolute"

# These keys belong to other agents' tools. Ignoring one would change what the call does, so the
# call is refused. Keys are compared in lower case, with no `_` or `-`.
_CHANGES_THE_ACTION = re.compile(
    r"""(is|use|as)?(
        dryrun|preview|check(only)?|validateonly|simulate|append|prepend|insert.*|delete
      | mode|permissions|executable|encoding|base64|binary|regexp?|createonly|ifnotexists
      | old(text|string|str).*\d|edits|position|after|before
      | command|stdin|input|env|user|sudo|host|container|cwd|workdir|dir(ectory)?
    )""",
    re.VERBOSE,
)
# These keys limit a call to some lines or occurrences, which matters only to some calls.
_SELECTS_LINES = re.compile(
    r"""pattern|ignorecase|caseinsensitive|count|occurrences?|index|nth|maxreplacements
      | lines?(numbers?|range)?|(start|end)(line)?|range|offset|tail""",
    re.VERBOSE,
)
# These values ask for what the tools do anyway.
_HARMLESS_VALUES = {
    "mode": ("w", "write", "overwrite", "rewrite", "replace", "text", "exact", "sync"),
    "encoding": ("utf-8", "utf8"),
}

# Some servers turn an argument that looks like a number into one.
_Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class Arguments(Frozen):
    """The validated arguments of one tool call."""

    @property
    def may_ignore_line_keys(self) -> bool:
        """Whether it is harmless to ignore an unknown key that selects lines or occurrences."""
        return True

    @classmethod
    def parse(cls, arguments: JsonObject) -> tuple[Self, list[str]]:
        """Return the validated arguments, and the unknown keys that were ignored.

        Raises a `Problem` that tells the model what is wrong and which arguments the tool takes.
        """
        unknown: list[tuple[str, JsonValue]] = []
        try:
            given = translate_arguments(cls.__name__.lower(), arguments)
            if cls is Edit and isinstance(edits := given.get("edits"), list):
                given["edits"] = [_known_fields(Replacement, edit, unknown) for edit in edits]
            call = cls.model_validate(_known_fields(cls, given, unknown))
            return call, _ignorable_keys(unknown, may_ignore_line_keys=call.may_ignore_line_keys)
        except Problem as problem:
            errors = [str(problem)]
        except ValidationError as error:
            errors = [f"{_field_path(each['loc'])}: {each['msg']}." for each in error.errors()]
        schema: dict[str, Any] = cls.plain_schema()
        names = ", ".join(
            name if name in schema["required"] else f"{name} (optional)"
            for name in schema["properties"]
        )
        raise Problem(f"Nothing ran. {' '.join(errors[:5])} The arguments: {names}.")

    @classmethod
    @cache
    def plain_schema(cls) -> JsonObject:
        """Return the JSON schema without references or titles.

        Some vendors refuse references, and titles only cost tokens.
        """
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
    path: str = Field(min_length=1, description=_PATH_DESCRIPTION)
    offset: int = Field(default=1, ge=1, description="The first line to show, counted from 1")
    limit: int = Field(default=MAX_LINES, ge=1, description="How many lines to show at most")


class Write(Arguments):
    path: str = Field(min_length=1, description=_PATH_DESCRIPTION)
    content: _Text = Field(description="The whole file")

    @property
    def may_ignore_line_keys(self) -> bool:
        return False


class Replacement(Frozen):
    old: _Text = Field(alias="oldText", description="Exact text that occurs once in the file")
    new: _Text = Field(alias="newText", description="What takes its place")
    # The schema hides the fields below. Only calls meant for other agents' tools set them.
    replace_all: SkipJsonSchema[bool] = False
    expected_replacements: SkipJsonSchema[int | None] = Field(None, ge=1)
    after_line: SkipJsonSchema[int | None] = Field(None, ge=0)


class Edit(Arguments):
    path: str = Field(min_length=1, description=_PATH_DESCRIPTION)
    edits: list[Replacement] = Field(min_length=1)
    in_order: SkipJsonSchema[bool] = False  # each edit sees the result of those before it

    @property
    def may_ignore_line_keys(self) -> bool:
        return all(e.old and not (e.replace_all or e.expected_replacements) for e in self.edits)


class Bash(Arguments):
    command: str = Field(min_length=1)
    timeout: float = Field(default=120, ge=0.1, le=MAX_TIMEOUT, description="In seconds")


def _known_fields(
    model: type[BaseModel], given: JsonValue, unknown: list[tuple[str, JsonValue]]
) -> JsonObject:
    """Return the items that are fields of the model, and add the others to `unknown`."""
    assert isinstance(given, dict)
    fields = {field.alias or name for name, field in model.model_fields.items()}
    unknown += [(key, value) for key, value in given.items() if key not in fields]
    return {key: value for key, value in given.items() if key in fields}


def _ignorable_keys(
    unknown: list[tuple[str, JsonValue]], *, may_ignore_line_keys: bool
) -> list[str]:
    """Return the unknown keys that have a value, or raise a `Problem` if one cannot be ignored."""
    keys = []
    for key, given in unknown:
        word, value = re.sub(r"[_-]", "", key).lower(), str(given).lower()
        if word == "overwrite":
            matters = value == "false"
        elif value in ("", "false", "0", "[]", "{}", *_HARMLESS_VALUES.get(word, ())):
            continue
        else:
            selects_lines = not may_ignore_line_keys and _SELECTS_LINES.fullmatch(word)
            matters = bool(selects_lines or _CHANGES_THE_ACTION.fullmatch(word))
        if matters:
            raise Problem(f"This tool has no {key}, and would do something else without it.")
        keys.append(key)
    return [*dict.fromkeys(keys)]


def _field_path(location: tuple[int | str, ...]) -> str:
    """Format the location of a validation error, such as `edits[0].oldText`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return "".join(steps).removeprefix(".")
