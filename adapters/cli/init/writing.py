"""Puts values into the text of forkbot.toml and `.env`. All else in them stays as it is.

The settings and the secrets as they would be with the answers so far.

Writes the draft. Each file is replaced whole, and secrets are private from the first byte.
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
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomlkit
from dotenv.parser import parse_stream
from pydantic import ValidationError
from tomlkit.items import InlineTable

from adapters.cli.checkout import tracking_state
from adapters.cli.settings import Config, Settings, resolve_repo_url
from adapters.cli.settings_files import read_text
from bot.problem import Problem
from bot.secrets import secrets_in
from bot.workspace.trial import nearest_existing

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


@dataclass
class Draft:
    base: Config
    """What there was before."""
    settings: dict[Key, Value] = field(default_factory=dict)
    """A list adds to the one in the file."""
    secrets: dict[str, str] = field(default_factory=dict)
    copies: dict[Path, Path] = field(default_factory=dict)
    """Programs to be copied, by where they go."""

    @property
    def setup(self) -> Config:
        """Raises a `Problem` if an answer is not valid as a setting."""
        base = self.base
        try:
            text = with_settings(read(base.file), self.settings)
            settings = Settings.model_validate(tomllib.loads(text, parse_float=Decimal))
        except ValidationError as error:
            fault = error.errors()[0]
            key, why = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
            raise Problem(f"That will not do for `{key}`: {why}") from None
        repos = {
            name: repo.model_copy(update={"url": resolve_repo_url(repo.url, base.file.parent)})
            for name, repo in settings.repos.items()
        }
        variables = {**base.variables, **self.secrets}
        return replace(base, settings=settings, repos=repos, variables=variables)

    def set(self, key: Key, value: Value) -> None:
        replace(self, settings=self.settings | {key: value}).setup  # noqa: B018 - it validates
        self.settings[key] = value

    def in_file(self, key: Key) -> object:
        found: Any = tomllib.loads(read(self.base.file))
        for name in key:
            found = (found or {}).get(name)
        return found


_PRIVATE = 0o600
_ELSEWHERE = "`forkbot --config FILE init`"


def require_writable(draft: Draft) -> None:
    """Before the first question, so that no answer is given in vain."""
    for file in draft.base.file, draft.base.env_file:
        read(file)
        if not os.access(folder := nearest_existing(file.resolve().parent), os.W_OK):
            raise Problem(f"{folder} is not writable. Keep the settings elsewhere: {_ELSEWHERE}.")


def require_fit_for_secrets(file: Path) -> None:
    if file.exists() and not file.is_file():  # such as a virtual environment named .env
        raise Problem(f"{file} is no plain file. Keep the settings elsewhere: {_ELSEWHERE}.")
    if tracking_state(file.resolve()) == "tracked":
        raise Problem(
            f"git tracks {file}, so a secret in it would be committed. Run `git rm --cached` on "
            f"it, or keep the settings elsewhere: {_ELSEWHERE}."
        )


def save(draft: Draft) -> Iterator[str]:
    """Yields what it has done. It reads the files afresh, as they may have been edited since."""
    file, env_file = draft.base.file, draft.base.env_file
    has_password = any(secrets_in(str(value)) for value in draft.settings.values())
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        for target, program in draft.copies.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(program, target)
            yield f"Copied {program} to {target}"
        if draft.secrets:
            yield from _ignore(env_file.resolve())
            if _write(env_file, with_secrets(read(env_file), draft.secrets), private=True):
                yield f"Wrote {', '.join(draft.secrets)} to {env_file}, which only its owner reads."
        if has_password:
            yield from _ignore(file.resolve())
        is_new = _write(file, with_settings(read(file), draft.settings), private=has_password)
        yield f"Wrote {file}" if is_new else f"{file} stays as it was."
    except OSError as error:
        raise Problem(f"Cannot write {error.filename or file}: {error.strerror}.") from None


def _ignore(file: Path) -> Iterator[str]:
    """Outside a repository too, since the folder may become one."""
    rules, line = file.with_name(".gitignore"), f"/{file.name}"
    stands, text = tracking_state(file), read(rules)
    if stands == "exposed" or (stands == "outside" and line not in text.splitlines()):
        _write(rules, f"{ended(text)}{line}\n", private=False)
        yield f"Added {file.name} to {rules}"


def _write(file: Path, text: str, *, private: bool) -> bool:
    """Returns whether anything changed. A link, the owner and the line ends stay."""
    file = file.resolve()
    old = file.stat() if file.exists() else None
    mode = _PRIVATE if private else old and stat.S_IMODE(old.st_mode)
    if old and text == read(file) and mode == stat.S_IMODE(old.st_mode):
        return False
    newline = "\r\n" if old and b"\r\n" in file.read_bytes() else "\n"
    with TemporaryDirectory(prefix=".forkbot-", dir=file.parent) as folder:  # closed to others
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
