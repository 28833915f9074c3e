"""Writes the draft. Each file is replaced whole, and secrets are private from the first byte."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from adapters.cli.checkout import standing
from adapters.cli.init.draft import Draft
from adapters.cli.init.editing import ended, read, with_secrets, with_settings
from bot.problem import Problem
from bot.secrets import secrets_in
from bot.workspace.rehearsal import nearest_existing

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
    if standing(file.resolve()) == "tracked":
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
    stands, text = standing(file), read(rules)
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
