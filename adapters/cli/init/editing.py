"""Puts values into the text of forkbot.toml and `.env`. All else in them stays as it is."""

import io
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from dotenv.parser import parse_stream
from tomlkit.items import InlineTable

from adapters.cli.settings.saved_text import read_text
from bot.problem import Problem

Key = tuple[str, ...]
Value = str | list[str]


def read(file: Path) -> str:
    """Empty if there is no such file. A comment in another encoding is written back as it is."""
    return read_text(file, errors="surrogateescape") if os.path.isfile(file) else ""  # noqa: PTH113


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
        line, name = binding.original.string, binding.key or ""
        if name in secrets and binding.value != secrets[name]:
            before, _, after = line.partition(name)  # `before` has blank lines, and `export`
            comment = "".join(re.findall(r"[ \t]+#.*", after.replace(binding.value or "", "", 1)))
            line = f"{before}{_assignment(name, secrets[name])}{comment}\n"
        added.pop(name, None)
        lines.append(line)
    return ended("".join(lines)) + "".join(f"{_assignment(*pair)}\n" for pair in added.items())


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
    return f"{name}={value}"
