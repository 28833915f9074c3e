"""The base class of every table in forkbot.toml, and the kinds of value that several tables hold.

Each package declares its own table. No message here quotes what could be a misplaced secret.
"""

import re
from difflib import get_close_matches
from typing import Annotated, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationInfo,
    field_validator,
    model_validator,
)

_SHORTEST_LIKELY_SECRET = 26


class Table(BaseModel):
    """A table of forkbot.toml. An unknown key is refused, with the nearest valid one."""

    # People type Discord ids as numbers. A table that is only read within another one needs no
    # validator of its own, which would take memory.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: object) -> object:
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values if isinstance(values, dict) else ():
            if key not in valid:
                hint = "the valid ones are " + ", ".join(f"`{name}`" for name in valid)
                for nearest in get_close_matches(key.lower(), valid, n=1):
                    hint = f"the nearest valid one is `{nearest}`"
                raise ValueError(f"unknown key {quoted(key)}; {hint}")
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _check_kind(cls, value: object, info: ValidationInfo) -> object:
        """Refuse a misplaced boolean, and accept a single entry in place of a list."""
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool):
            if bool not in (kind, *get_args(kind)):  # pydantic would read `true` as the number 1.
                raise ValueError("cannot be true or false. Give it a value, or remove the line")
        elif get_origin(kind) is tuple and _is_one_entry(value):
            return (value,)
        return value


def _is_one_entry(value: object) -> bool:
    return isinstance(value, str | int) and re.fullmatch(r"[^\s,;]+", str(value)) is not None


def quoted(text: str) -> str:
    """Return typed text in backticks for a message, or only its length if it could be a secret."""
    is_short = len(text) < _SHORTEST_LIKELY_SECRET
    if is_short and text.isprintable() and not re.search("=|:.*@", text):
        return f"`{text}`"
    return f"({len(text)} characters, not shown)"


def quoted_variable(name: str) -> str:
    """Quote the name of an unset variable, unless it could be a key pasted in place of a name."""
    return f"`{name}`" if name.isupper() and "_" in name else quoted(name)


def _check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[\w.]*", name):
        raise ValueError(
            "must be a variable's name, such as MY_KEY, with no `$` and no value. "
            "The value goes in .env"
        )
    return name


VariableName = Annotated[str, AfterValidator(_check_variable_name)]
"""A setting that names an environment variable, and must not hold its value."""
