"""Stores the proposal that maintainers have adopted for each repository.

It has a file of its own, so that it outlasts the session in which it was proposed. The file is read
at each use, so every process on the data folder sees an adoption at once.
"""

from datetime import UTC, datetime
from pathlib import Path

from pydantic import Field, ValidationError

from bot.agent.messages import Frozen
from bot.branches.repo_files import RepoFiles
from bot.coding.setup_proposals import SetupProposal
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
        self._files = RepoFiles(data_dir / "setups", "the adopted setup")

    def find(self, repo: str, url: str) -> AdoptedSetup | None:
        """Return a repository's adopted setup, or raise a `Problem` if its file is unreadable."""
        file = self._files.path(repo, url)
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
        async with self._files.changing():
            await self._files.replace(adopted.repo, adopted.url, adopted.model_dump_json(indent=2))

    async def drop(self, repo: str, url: str) -> bool:
        """Remove a repository's adopted setup, and return whether it had one."""
        file = self._files.path(repo, url)
        async with self._files.changing():
            existed = file.exists()
            file.unlink(missing_ok=True)
        return existed
