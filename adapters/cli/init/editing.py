"""Puts values into the text of forkbot.toml and `.env`. All else in them stays as it is."""

import io
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from dotenv import dotenv_values
from dotenv.parser import parse_stream
from tomlkit.items import InlineTable

from bot.problem import Problem

Key = tuple[str, ...]
Value = str | list[str]


def read(file: Path) -> str:
    """Empty if there is no such file."""
    try:
        return file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise Problem(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise Problem(f"{file} cannot be read: {error.strerror}.") from None


def saved_secrets(env_file: Path) -> dict[str, str]:
    saved = dotenv_values(stream=io.StringIO(read(env_file)), interpolate=False)
    return {name: value.strip() for name, value in saved.items() if value and value.strip()}


def with_settings(text: str, settings: Mapping[Key, Value]) -> str:
    """Among dotted keys tomlkit's new `[header]` takes in the keys after it, so this reads back."""
    for inline in False, True:
        document = tomlkit.parse(text)
        for key, value in settings.items():
            _put(document, key, value, inline=inline)
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(edited := document.as_string()) == document.unwrap():
                return edited
    raise Problem("Cannot add to the settings as they are laid out. Give each table a [header].")


def with_secrets(text: str, secrets: Mapping[str, str]) -> str:
    """Not dotenv's `set_key`, which gives its new file the mode of the old one."""
    lines, added = [], dict(secrets)
    for binding in parse_stream(io.StringIO(text)):
        line = binding.original.string
        if binding.key and binding.key in secrets:
            before = line[: line.index(binding.key)].removesuffix("'")  # blank lines, and `export`
            line = before + _assignment(binding.key, secrets[binding.key])
            added.pop(binding.key, None)
        lines.append(line)
    return ended("".join(lines)) + "".join(_assignment(*pair) for pair in added.items())


def ended(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"


def _put(table: Any, key: Key, value: Value, *, inline: bool) -> None:
    name, *inner = key
    if inner and name not in table:
        inline = inline or isinstance(table, InlineTable)
        new = tomlkit.inline_table() if inline else tomlkit.table(is_super_table=len(inner) > 1)
        _put(new, tuple(inner), value, inline=inline)
        table[name] = new
    elif inner:
        _put(table[name], tuple(inner), value, inline=inline)
    elif isinstance(value, list) and name in table:
        if not isinstance(table[name], list):
            table[name] = [table[name]]
        table[name].extend(each for each in value if each not in map(str, table[name]))
    else:
        table[name] = value


def _assignment(name: str, value: str) -> str:
    """Quoted only if need be: Docker's `--env-file` would take the quotes as part of the value."""
    if not re.fullmatch(r"[\w.:/+=@-]+", value):
        value = "'{}'".format(re.sub(r"[\\']", r"\\\g<0>", value))
    return f"{name}={value}\n"
