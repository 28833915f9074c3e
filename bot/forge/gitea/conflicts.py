"""Works out whether a pull request conflicts with its base.

Gitea's `mergeable` is false for a conflict, but also during its check and for every draft, and
forkbot's own pull requests are drafts. So where it is false, the files that both sides have changed
are fetched and merged on trial.
"""

import tempfile
from pathlib import Path
from urllib.parse import quote

import anyio
from cachetools import LRUCache

from bot.forge.errors import AccessDenied, NotFound, TransientError
from bot.forge.gitea import payloads, pulls
from bot.forge.gitea.client import GiteaClient

_MAX_FILES = 100
_MAX_BYTES = 2 << 20


class ConflictFinder:
    """Answers for one repository's pull requests, and asks again only after a push."""

    def __init__(self, client: GiteaClient) -> None:
        self._client = client
        self._trials = LRUCache[tuple[str, str, str], bool | None](256)

    async def has_conflict(self, pull: payloads.GiteaPull) -> bool | None:
        """Return whether an open pull request conflicts, or None if that cannot be told yet."""
        if pull.state != "open" or not (pull.base.sha and pull.head.sha and pull.merge_base):
            return None
        if pull.mergeable or pull.merge_base == pull.base.sha:
            return False
        if (key := (pull.merge_base, pull.base.sha, pull.head.sha)) not in self._trials:
            try:
                if not await self._has_current_merge_base(pull):
                    return None
                self._trials[key] = await self._try_merge(pull)
            except (AccessDenied, NotFound, TransientError):  # the rest of it is still of use
                return None
        if self._trials[key] is None and not pull.draft:
            return True  # the trial found cause for doubt, and Gitea will not merge it
        return self._trials[key]

    async def _has_current_merge_base(self, pull: payloads.GiteaPull) -> bool:
        """Return whether `merge_base` is up to date, which it is only some time after a push."""

        async def commits_behind(commit: str) -> str | None:
            query = {"sha": pull.base.sha, "not": commit, "limit": "1"}
            query |= dict.fromkeys(("stat", "verification", "files"), "false")

            async def count(path: str, what: str) -> str | None:
                async with self._client.api.stream("GET", path, what, query=query) as response:
                    total: str | None = response.headers.get("x-total-count")
                return total

            return await self._client.at("commits", "the commits", count)

        return await commits_behind(pull.head.sha) == await commits_behind(pull.merge_base)

    async def _try_merge(self, pull: payloads.GiteaPull) -> bool | None:
        """Return whether a file conflicts, or None if only a whole merge could tell."""
        files = await pulls.list_files(self._client, pull.number)
        is_in_doubt = len(files) > _MAX_FILES
        for file in files[:_MAX_FILES]:
            old_path = file.previous_filename or file.filename
            ancestor = await self._content(old_path, pull.merge_base)
            theirs = await self._content(old_path, pull.base.sha)
            if theirs == ancestor:
                continue
            ours = await self._content(file.filename, pull.head.sha)
            if ours == theirs:
                continue
            if ours is None and theirs is not None:
                return True
            if theirs is None and await self._was_deleted(old_path, pull.base.sha):
                return True
            # Otherwise a file that the base lacks may have been renamed, which git would follow.
            if ours is None or theirs is None or max(len(ours), len(theirs)) > _MAX_BYTES:
                is_in_doubt = True
            elif not await _merges_cleanly(ours, ancestor or b"", theirs):
                return True
        return None if is_in_doubt else False

    async def _was_deleted(self, path: str, commit: str) -> bool:
        """Return whether the commit that removed a file added none that could be its new name."""
        query = {"sha": commit, "path": path, "stat": "false", "verification": "false"}
        log = await self._client.get(list[payloads.GiteaCommit], "commits", "the commits", query)
        statuses = {file.status for latest in log[:1] for file in latest.files}
        return "removed" in statuses and "added" not in statuses

    async def _content(self, path: str, commit: str) -> bytes | None:
        try:
            address = f"raw/{quote(path)}"
            return await self._client.read_bytes(address, "a file", _MAX_BYTES, {"ref": commit})
        except NotFound:
            return None


async def _merges_cleanly(ours: bytes, ancestor: bytes, theirs: bytes) -> bool:
    versions = {"ours": ours, "ancestor": ancestor, "theirs": theirs}
    if ours == ancestor:  # it was only renamed, and git refuses to merge a binary file
        return True
    with tempfile.TemporaryDirectory(prefix="forkbot-merge-") as folder:
        for name, content in versions.items():
            Path(folder, name).write_bytes(content)
        command = ["git", "merge-file", "--quiet", *versions]
        return (await anyio.run_process(command, cwd=folder, check=False)).returncode == 0
