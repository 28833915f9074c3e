"""Keeps one small file for each repository, outside the sessions, so that it outlasts them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path

from bot.disk import file_lock, sync_paths
from bot.git_urls import public_url
from bot.problem import Problem


class RepoFiles:
    """A folder of JSON files. Each belongs to one repository's name together with its address."""

    def __init__(self, folder: Path, content: str) -> None:
        """`content` names what a file holds, and ends the sentence "Could not change"."""
        self._folder = folder
        self._content = content

    def path(self, repo: str, url: str) -> Path:
        digest = sha256(ascii((repo, public_url(url))).encode()).hexdigest()
        return self._folder / f"{digest[:32]}.json"

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """Keep other writers out during the block, and then wait until its change is on disk."""
        try:
            async with file_lock(self._folder / "lock"):
                yield
                await sync_paths(self._folder, self._folder.parent)
        except OSError as error:
            raise Problem(
                f"Could not change {self._content} ({error.strerror}). Check that forkbot's "
                "data folder is writable and not full, then try again."
            ) from None

    async def replace(self, repo: str, url: str, text: str) -> None:
        """Replace a file, inside `changing`. A power cut leaves the old one or the new one."""
        file = self.path(repo, url)
        draft = file.with_suffix(".draft")
        draft.write_text(text, "utf-8")
        await sync_paths(draft)
        draft.replace(file)
