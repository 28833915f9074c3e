"""The base of every table in forkbot.toml, and the kinds of value that several tables hold.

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

_SHORTER_THAN_SECRETS = 26


class UnknownKey(ValueError):
    def __init__(self, key: str, nearest: str) -> None:
        super().__init__(f"unknown key {quoted(key)}; the nearest valid one is `{nearest}`")
        self.key = key


class Table(BaseModel):
    # People type Discord ids as numbers.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: object) -> object:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                [nearest] = get_close_matches(key.lower(), cls.model_fields, n=1, cutoff=0)
                raise UnknownKey(key, nearest)
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: object, info: ValidationInfo) -> object:
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool):
            if bool not in (kind, *get_args(kind)):  # or `true` would be the number 1
                raise ValueError("cannot be true or false. Give it a value, or remove the line")
        elif get_origin(kind) is tuple and _is_one_entry(value):
            return (value,)
        return value


def _is_one_entry(value: object) -> bool:
    return isinstance(value, str | int) and re.fullmatch(r"[^\s,;]+", str(value)) is not None


def quoted(text: str) -> str:
    """For a message about what someone typed."""
    if len(text) < _SHORTER_THAN_SECRETS and text.isprintable() and not re.search("=|:.*@", text):
        return f"`{text}`"
    return f"({len(text)} characters, not shown)"


def quoted_variable(name: str) -> str:
    """Of one that is not set, which may be a key that was pasted in place of its name."""
    return f"`{name}`" if name.isupper() and "_" in name else quoted(name)


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[\w.]*", name):
        raise ValueError(
            "must be a variable's name, such as MY_KEY, with no `$` and no value. "
            "The value goes in .env"
        )
    return name


VariableName = Annotated[str, AfterValidator(_variable_name)]
