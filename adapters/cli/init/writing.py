"""The draft of `init`'s answers, and how it is written into forkbot.toml and `.env`.

Everything else in the files stays as it is. Each file is replaced whole, and a file of secrets is
private from its first byte.
"""

import io
import os
import re
import shutil
import stat
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomlkit
from dotenv.parser import parse_stream
from pydantic import ValidationError
from tomlkit.items import InlineTable

from adapters.cli.checkout import tracking_state
from adapters.cli.settings import (
    Config,
    SettingKey,
    SettingValue,
    parse_settings,
    read_text,
    resolve_repo_url,
)
from bot.disk import nearest_existing
from bot.problem import Problem
from bot.secrets import secrets_in

_Value = SettingValue | int

_PRIVATE_MODE = 0o600
_USE_ANOTHER_FILE = "`forkbot --config FILE init`"


@dataclass
class ConfigDraft:
    """The answers so far, which `save` adds to the files."""

    original: Config
    """The settings as they were before `init`."""
    settings: dict[SettingKey, _Value] = field(default_factory=dict)
    """A list here is added to the list in the file. Any other value replaces the file's."""
    secrets: dict[str, str] = field(default_factory=dict)
    copies: dict[Path, Path] = field(default_factory=dict)
    """The programs to copy, keyed by destination."""

    def to_config(self) -> Config:
        """Return the config that saving would give, or raise a `Problem` for an invalid answer."""
        original = self.original
        try:
            settings = parse_settings(with_settings(_read(original.file), self.settings))
        except ValidationError as error:
            fault = error.errors()[0]
            key, why = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
            raise Problem(f"That will not do for `{key}`: {why}") from None
        repos = {
            name: repo.model_copy(update={"url": resolve_repo_url(repo.url, original.file.parent)})
            for name, repo in settings.repos.items()
        }
        variables = {**original.variables, **self.secrets}
        return replace(original, settings=settings, repos=repos, variables=variables)

    def set(self, key: SettingKey, value: _Value) -> None:
        """Add a setting, or raise a `Problem` and change nothing if it is not valid."""
        replace(self, settings=self.settings | {key: value}).to_config()
        self.settings[key] = value

    def saved_value(self, key: SettingKey) -> object:
        """Return the value that forkbot.toml has for a key, or None."""
        found: Any = tomllib.loads(_read(self.original.file))
        for name in key:
            found = (found or {}).get(name)
        return found


def require_writable(draft: ConfigDraft) -> None:
    """Raise a `Problem` if the draft could not be saved, so that no question is asked in vain."""
    for file in draft.original.file, draft.original.env_file:
        _read(file)
        if not os.access(folder := nearest_existing(file.resolve().parent), os.W_OK):
            raise Problem(
                f"{folder} is not writable. Keep the settings elsewhere: {_USE_ANOTHER_FILE}."
            )


def require_safe_for_secrets(file: Path) -> None:
    """Raise a `Problem` if git tracks a file, or if it is not a plain file."""
    if file.exists() and not file.is_file():  # A virtual environment is often named .env.
        raise Problem(f"{file} is no plain file. Keep the settings elsewhere: {_USE_ANOTHER_FILE}.")
    if tracking_state(file.resolve()) == "tracked":
        raise Problem(
            f"git tracks {file}, so a secret in it would be committed. Run `git rm --cached` on "
            f"it, or keep the settings elsewhere: {_USE_ANOTHER_FILE}."
        )


def save(draft: ConfigDraft) -> Iterator[str]:
    """Write the draft, and yield a sentence about each thing that was done.

    The files are read again, since someone may have edited them while `init` was asking.
    """
    file, env_file = draft.original.file, draft.original.env_file
    has_password = any(secrets_in(str(value)) for value in draft.settings.values())
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        for target, program in draft.copies.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(program, target)
            yield f"Copied {program} to {target}"
        if draft.secrets:
            yield from _add_to_gitignore(env_file.resolve())
            if _write(env_file, with_secrets(_read(env_file), draft.secrets), private=True):
                yield f"Wrote {', '.join(draft.secrets)} to {env_file}, which only its owner reads."
        if has_password:
            yield from _add_to_gitignore(file.resolve())
        changed = _write(file, with_settings(_read(file), draft.settings), private=has_password)
        yield f"Wrote {file}" if changed else f"{file} stays as it was."
    except OSError as error:
        raise Problem(f"Cannot write {error.filename or file}: {error.strerror}.") from None


def with_settings(text: str, settings: Mapping[SettingKey, _Value]) -> str:
    """Return the text of forkbot.toml with these settings put in.

    Among dotted keys, a `[header]` that tomlkit adds takes in the keys after it. So the result is
    read back, and inline tables are used instead if its meaning has changed.
    """
    for inline in False, True:
        document = tomlkit.parse(text)
        for key, value in settings.items():
            _put(document, key, value, inline=inline)
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(edited := document.as_string()) == document.unwrap():
                return edited
    raise Problem("Cannot add to the settings as they are laid out. Give each table a [header].")


def _put(table: Any, key: SettingKey, value: _Value, *, inline: bool) -> None:
    """Set a value in a tomlkit table, creating the tables on the way. A list is extended."""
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


def with_secrets(text: str, secrets: Mapping[str, str]) -> str:
    """Return the text of `.env` with these variables replaced or added.

    dotenv's `set_key` will not do, because it gives its new file the mode of the old one.
    """
    lines, to_add = [], dict(secrets)
    for binding in parse_stream(io.StringIO(text)):
        line, name = binding.original.string, binding.key or ""
        if name in secrets and binding.value != secrets[name]:
            before, _, after = line.partition(name)  # `before` has blank lines, and `export`.
            comment = "".join(re.findall(r"[ \t]+#.*", after.replace(binding.value or "", "", 1)))
            line = f"{before}{_assignment(name, secrets[name])}{comment}\n"
        to_add.pop(name, None)
        lines.append(line)
    added = "".join(f"{_assignment(name, value)}\n" for name, value in to_add.items())
    return _with_final_newline("".join(lines)) + added


def _assignment(name: str, value: str) -> str:
    """Return `NAME=value`, quoted only if need be, since Docker's `--env-file` keeps quotes."""
    if not re.fullmatch(r"[\w.:/+=@-]+", value):
        value = "'{}'".format(re.sub(r"[\\']", r"\\\g<0>", value))
    return f"{name}={value}"


def _add_to_gitignore(file: Path) -> Iterator[str]:
    """Have git ignore a file. This is done outside a checkout too, which may become one."""
    gitignore, line = file.with_name(".gitignore"), f"/{file.name}"
    state, text = tracking_state(file), _read(gitignore)
    if state == "exposed" or (state == "outside" and line not in text.splitlines()):
        _write(gitignore, f"{_with_final_newline(text)}{line}\n", private=False)
        yield f"Added {file.name} to {gitignore}"


def _with_final_newline(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"


def _read(file: Path) -> str:
    """Return a file's text, or "" if there is none. Bytes that are not UTF-8 survive `_write`."""
    exists = os.path.isfile(file)  # noqa: PTH113 - Path's may raise
    return read_text(file, errors="surrogateescape") if exists else ""


def _write(file: Path, text: str, *, private: bool) -> bool:
    """Replace a file atomically, and return whether anything changed.

    A link to the file, its owner and its line ends stay. So does its mode, unless `private` is set.
    """
    file = file.resolve()
    old = file.stat() if file.exists() else None
    mode = _PRIVATE_MODE if private else old and stat.S_IMODE(old.st_mode)
    if old and text == _read(file) and mode == stat.S_IMODE(old.st_mode):
        return False
    newline = "\r\n" if old and b"\r\n" in file.read_bytes() else "\n"
    # Other users cannot open a temporary folder, so they never see the new file's first mode.
    with TemporaryDirectory(prefix=".forkbot-", dir=file.parent) as folder:
        new = Path(folder, file.name)
        with new.open("w", encoding="utf-8", errors="surrogateescape", newline=newline) as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        if mode:
            new.chmod(mode)
        if old:
            with suppress(PermissionError):
                os.chown(new, old.st_uid, old.st_gid)
        new.replace(file)
    return True
