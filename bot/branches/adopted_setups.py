"""Stores the proposal that maintainers have adopted for each repository.

It has a file of its own, so that it outlasts the session in which it was proposed. The file is read
at each use, so every process on the data folder sees an adoption at once.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from pydantic import Field, ValidationError

from bot.agent.messages import Frozen
from bot.coding.setup_proposals import SetupProposal
from bot.disk import file_lock, sync_paths
from bot.git_urls import public_url
from bot.problem import Problem
from bot.sessions.entries import Record


class AdoptedSetup(Frozen):
    """A repository's adopted proposal, as its file holds it."""

    repo: str
    url: str
    """The address, without a password."""
    proposal: SetupProposal
    by: str
    """The name of the maintainer."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class AdoptedSetupUsed(Record):
    """Records the adopted commands that a session uses, whatever is adopted or dropped later."""

    kind = "adopted_setup_used"
    proposal: SetupProposal


class AdoptedSetups:
    """The adopted setups of one data folder. Each belongs to one name together with one address."""

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "setups"

    def find(self, repo: str, url: str) -> AdoptedSetup | None:
        """Return a repository's adopted setup, or raise a `Problem` if its file is unreadable."""
        file = self._file(repo, url)
        try:
            return AdoptedSetup.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            return None
        except (ValidationError, OSError):
            raise Problem(
                f"The adopted setup of `{repo}` cannot be read. Restore `setups/{file.name}` in "
                "the data folder from a backup, or remove it with `!setup drop`."
            ) from None

    async def save(self, adopted: AdoptedSetup) -> None:
        """Replace a repository's adopted setup. A power cut leaves the old one or the new one."""
        file = self._file(adopted.repo, adopted.url)
        async with self._changing():
            draft = file.with_suffix(".draft")
            draft.write_text(adopted.model_dump_json(indent=2), "utf-8")
            await sync_paths(draft)
            draft.replace(file)

    async def drop(self, repo: str, url: str) -> bool:
        """Remove a repository's adopted setup, and return whether it had one."""
        file = self._file(repo, url)
        async with self._changing():
            existed = file.exists()
            file.unlink(missing_ok=True)
        return existed

    def _file(self, repo: str, url: str) -> Path:
        digest = sha256(ascii((repo, public_url(url))).encode()).hexdigest()
        return self._folder / f"{digest[:32]}.json"

    @asynccontextmanager
    async def _changing(self) -> AsyncIterator[None]:
        try:
            async with file_lock(self._folder / "lock"):
                yield
                await sync_paths(self._folder, self._folder.parent)
        except OSError as error:
            raise Problem(
                f"Could not change the adopted setup ({error.strerror}). Check that forkbot's "
                "data folder is writable and not full, then try again."
            ) from None
