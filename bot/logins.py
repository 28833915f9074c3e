"""Stores what `forkbot login` obtains: one private file for each login, in the data folder."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import anyio
from pydantic import BaseModel

from bot.disk import file_lock, fsync
from bot.problem import Problem

Authorize = Callable[[str], Awaitable[str]]
"""Has a person open an address and sign in, and returns the address that the browser ends at.

It returns only an address that carries the `state` of the one that was opened.
"""


class _Content(BaseModel):
    url: str
    values: dict[str, str]


@dataclass(frozen=True)
class LoginFile:
    """One login's values, which are read anew at each use, so that all processes share them."""

    data_dir: Path
    name: str
    """`codex`, or `mcp.NAME`."""
    url: str
    """The address that the tokens are sent to. A login for any other address reads as empty."""

    @property
    def path(self) -> Path:
        return self.data_dir / "logins" / f"{quote(self.name, safe='')}.json"

    @property
    def command(self) -> str:
        """The command that makes this login, in backticks."""
        name = self.name if self.name == "mcp.codex" else self.name.removeprefix("mcp.")
        return f"`forkbot login {name}`"

    def read(self) -> dict[str, str]:
        """Return the values, or raise a `Problem` if the file is damaged or out of reach."""
        content = self._content()
        return content.values if content and content.url == self.url else {}

    def stored_url(self) -> str | None:
        """Return the address that the stored login was made for, or None if there is no login."""
        content = self._content()
        return content.url if content else None

    def damaged(self) -> "DamagedLogin":
        return DamagedLogin(f"The login in {self.path} is damaged. Run {self.command}.")

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Keep other tasks and processes from changing the login. Reading needs no lock."""
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            async with file_lock(self.path.with_suffix(".lock")):
                yield
        except OSError as error:
            raise Problem(f"{self.path} cannot be written: {error.strerror}.") from None

    async def write(self, values: Mapping[str, str]) -> None:
        """Replace the values on the disk, or delete the file if there are none. Hold the lock."""
        await anyio.to_thread.run_sync(self._write, dict(values))

    async def delete(self) -> None:
        """Delete the login, even if it is damaged or for another address."""
        async with self.locked():
            await self.write({})

    def _content(self) -> _Content | None:
        try:
            return _Content.model_validate_json(self.path.read_bytes())
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Problem(f"{self.path} cannot be read: {error.strerror}.") from None
        except ValueError:  # the error's text would quote the file
            raise self.damaged() from None

    def _write(self, values: dict[str, str]) -> None:
        draft = self.path.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        if values:
            draft.touch(mode=0o600)
            draft.write_text(_Content(url=self.url, values=values).model_dump_json(), "utf-8")
            fsync(draft)
            draft.replace(self.path)
        else:
            self.path.unlink(missing_ok=True)
        fsync(self.path.parent, self.data_dir)


class DamagedLogin(Problem):
    """A login's file cannot be parsed. A new login replaces it."""


def stored_logins(data_dir: Path) -> list[str]:
    """Return the name of each login that has a file."""
    return sorted(unquote(path.stem) for path in (data_dir / "logins").glob("*.json"))
