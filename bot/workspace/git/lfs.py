"""Git LFS on the host: finds a commit's pointers, and moves their content with git-lfs.

git-lfs runs in a scratch repository that holds nothing but the wanted pointers. So it cannot read
a repository's `.lfsconfig`, which could send it, and the bot's credentials, to any server.
"""

import os
import posixpath
import re
import shutil
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread

from bot.disk import erase, file_lock, sync_folder
from bot.git_urls import is_local
from bot.phrases import plain
from bot.workspace.git.command import GitFailed, as_lines, create_bare_repository, git
from bot.workspace.git.refs import Tracked
from bot.workspace.git.remote import TRANSFER_SECONDS, Remote
from bot.workspace.inside.lfs import LONGEST_POINTER, MOST_BYTES, VERSION, LfsPointer

SILENCE_SECONDS = 20
"""How long a download waits for a server that sends nothing."""
NOT_INSTALLED = "git-lfs is not installed on forkbot's host"

_SKIP_SILENT_SECONDS = 60
_SHORTEST_POINTER = 120
_OIDS_AT_ONCE = 1000  # on one command line
# git-lfs would offer a refused password for ever. Git runs in a process group of its own.
_STOP_IF_REFUSED = (
    '!f() { test "$1" = erase || return 0; '
    'echo "batch response: Authentication failed" >&2; kill 0; }; f'
)
_SETTINGS = {
    "credential.helper": _STOP_IF_REFUSED,
    "lfs.storage": "lfs",  # relative, since a local remote reads it too
    "lfs.transfer.maxretries": 1,
    "lfs.locksverify": "false",
    "lfs.allowincompletepush": "false",
    "lfs.fetchrecentalways": "false",
}

RunGit = Callable[..., Awaitable[bytes]]
"""Runs git in some repository, as `git` does once its first argument is bound."""


def is_installed() -> bool:
    """Return whether the host has git-lfs."""
    return shutil.which("git-lfs") is not None


async def names_another_server(repository: Path, commit: str, url: str) -> bool:
    """Return whether a commit's `.lfsconfig` names another server than that of the repository.

    A local repository keeps the content itself, wherever its owner pushes it.
    """
    if is_local(url):
        return False
    query = ["-z", "--no-includes", f"--blob={commit}:.lfsconfig", "--get-regexp", r"url$"]
    rows = await git(repository, "config", *query, anonymous=True, codes=(0, 1))
    named = (row.partition("\n")[2] for row in os.fsdecode(rows).split("\0") if row)
    return any(_host_and_path(each) != _host_and_path(url) for each in named)


async def pointers_in(repository: Path, tree: list[Tracked]) -> dict[str, LfsPointer | None]:
    """Return a tree's pointers by path, or none at all unless its attributes name LFS."""
    files = [entry for entry in tree if entry.is_file]
    rules = [file.id for file in files if posixpath.basename(file.path) == ".gitattributes"]
    if not rules or b"filter=lfs" not in await git(
        repository, "cat-file", "--batch", stdin=as_lines(rules)
    ):
        return {}
    pointers = await pointers_among(partial(git, repository), (file.id for file in files))
    return {file.path: pointers[file.id] for file in files if file.id in pointers}


async def pointers_among(run_git: RunGit, objects: Iterable[str]) -> dict[str, LfsPointer | None]:
    """Return the git objects that are pointers, by their ids. One in an unusual form is None."""
    listing = await run_git("cat-file", "--batch-check", "--buffer", stdin=as_lines(objects))
    sizes = re.findall(r"(\w{40}) blob (\d+)\n", listing.decode())
    small = (blob for blob, size in sizes if _SHORTEST_POINTER <= int(size) < LONGEST_POINTER)
    contents = await run_git("cat-file", "--batch", "--buffer", stdin=as_lines(small))
    headers = re.finditer(rb"(?m)^([0-9a-f]{40}) blob (\d+)\n(?=%s)" % re.escape(VERSION), contents)
    return {
        header[1].decode(): LfsPointer.parse(contents[header.end() : header.end() + int(header[2])])
        for header in headers
    }


class LfsStore:
    """The Git LFS content of a mirror or a staging repository, in its `lfs` folder."""

    def __init__(self, repository: Path) -> None:
        self._repository = repository
        self._scratch = repository / "lfs-scratch.git"
        self._lock = repository.with_suffix(".lfs.lock")
        self._silent_until: dict[str, float] = {}
        """When each server that hung is asked again, by its address."""

    def has(self, pointer: LfsPointer) -> bool:
        path = self._repository / pointer.path
        return path.is_file() and path.stat().st_size == pointer.size

    def put(self, pointer: LfsPointer, content: bytes) -> None:
        path = self._repository / pointer.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # a local remote's copy may be a hard link to it
        path.write_bytes(content)

    async def fetch(self, pointers: Collection[LfsPointer], remote: Remote) -> str | None:
        """Download what the store lacks, smallest first. Return why any is still missing."""
        if all(map(self.has, pointers)):
            return None
        if not is_installed():
            return NOT_INSTALLED
        reason = f"forkbot fetches at most {MOST_BYTES >> 20:,} MB at a time"
        fitting = _smallest_that_fit(pointers, MOST_BYTES)
        if all(map(self.has, fitting)):
            return reason
        async with file_lock(self._lock):
            wanted = [each for each in fitting if not self.has(each)]
            if sum(each.size for each in wanted) > shutil.disk_usage(self._repository).free // 4:
                return "it would take over a quarter of the free disk"
            try:
                if wanted:
                    await self._download(wanted, remote)
            except GitFailed as error:
                reason = f"it cannot be fetched from {remote.url} ({_first_error(error)})"
        return None if all(map(self.has, pointers)) else reason

    async def upload(self, pointers: Collection[LfsPointer], remote: Remote) -> None:
        """Upload the pointers' content. Raise `GitFailed` unless the remote then has all of it."""
        oids = [each.oid for each in pointers]
        command = [*_git_options(remote), "lfs", "push", "--object-id", "origin"]
        async with file_lock(self._lock):
            await self._reset_scratch()
            (self._scratch / "lfs").symlink_to("../lfs")
            for first in range(0, len(oids), _OIDS_AT_ONCE):
                batch = oids[first : first + _OIDS_AT_ONCE]
                await remote.write(self._scratch, *command, *batch, timeout=TRANSFER_SECONDS)

    async def _download(self, pointers: Collection[LfsPointer], remote: Remote) -> None:
        """Download content, and keep what arrives even if the rest fails or is cancelled."""
        silent = GitFailed("the server sent nothing for too long")
        if time.monotonic() < self._silent_until.get(remote.url, 0):
            raise silent
        await self._reset_scratch()
        await git(self._scratch, "fast-import", "--quiet", stdin=_fast_import_stream(pointers))
        options = ["--include=", "--exclude=", "origin", "wanted"]
        command = [*_git_options(remote), "lfs", "fetch", *options]
        failure: GitFailed | None = silent
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(_cancel_when_idle, self._scratch / "lfs", group.cancel_scope)
                try:
                    await remote.read(self._scratch, *command, timeout=TRANSFER_SECONDS)
                    failure = None
                except GitFailed as error:
                    failure = error
                group.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self._store_downloads(pointers)
        if failure is silent:
            self._silent_until[remote.url] = time.monotonic() + _SKIP_SILENT_SECONDS
        if failure:
            raise failure

    async def _store_downloads(self, pointers: Collection[LfsPointer]) -> None:
        """Move the complete downloads into the store, once they are safely on the disk."""
        await sync_folder(self._scratch)
        for pointer in pointers:
            if (arrived := self._scratch / pointer.path).exists():
                (self._repository / pointer.path).parent.mkdir(parents=True, exist_ok=True)
                arrived.replace(self._repository / pointer.path)
        await erase(self._scratch)

    async def _reset_scratch(self) -> None:
        await erase(self._scratch)
        await create_bare_repository(self._scratch)


async def _cancel_when_idle(folder: Path, scope: anyio.CancelScope) -> None:
    """Cancel a download once its folder stops growing. git-lfs times out file by file."""
    before, now = None, 0
    while now != before:
        await anyio.sleep(SILENCE_SECONDS)
        before, now = now, await anyio.to_thread.run_sync(_size_of, folder)
    scope.cancel()


def _size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += Path(parent, name).stat().st_size
    return size


def _host_and_path(url: str) -> str:
    """Return what a repository's addresses for HTTPS, SSH and LFS have in common."""
    bare = re.sub(r"^(\w+://)?([^/]*@)?|(\.git)?(/info/lfs)?/?$", "", url)
    return bare.replace(":", "/").lower()


def _smallest_that_fit(pointers: Iterable[LfsPointer], max_bytes: int) -> list[LfsPointer]:
    """Return the smallest pointers whose content fits in `max_bytes` together."""
    fitting = []
    for pointer in sorted(set(pointers), key=lambda each: (each.size, each.oid)):
        if (max_bytes := max_bytes - pointer.size) >= 0:
            fitting.append(pointer)
    return fitting


def _fast_import_stream(pointers: Iterable[LfsPointer]) -> bytes:
    """Return the input for `git fast-import` that puts the pointers on the branch `wanted`."""
    commit = b"commit refs/heads/wanted\ncommitter forkbot <> 0 +0000\ndata 0\n"
    files = (
        b"M 100644 inline %s\ndata %d\n%s" % (each.oid.encode(), len(each.blob), each.blob)
        for each in pointers
    )
    return commit + b"".join(files)


def _git_options(remote: Remote) -> list[str]:
    url = Path(remote.url).as_uri() if is_local(remote.url) else remote.url
    settings = {**_SETTINGS, "remote.origin.url": url}
    # Without `-C`, git-lfs would look for `.lfsconfig` in the folder that the bot was started in.
    return [
        "-C",
        "/",
        *(word for item in settings.items() for word in ("-c", "{}={}".format(*item))),
    ]


def _first_error(error: GitFailed) -> str:
    """Return git-lfs's first complaint, without an object's id or a signed address's query."""
    first = error.said.strip().partition("\n")[0]
    return plain(re.sub(r"\[[0-9a-f]{64}\] |\?\S+", "", first)).rstrip(".")
