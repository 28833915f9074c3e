"""What a commit's own `.gitignore` and `.gitattributes` files say of some paths.

Refuses commits that must not leave. It looks only at the outbox's copy, the one to be pushed.

Which files configure CI, and which of them a push changes.
"""

import io
import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple, NoReturn

import anyio.to_thread

from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.git import lfs
from bot.workspace.git.command import as_lines
from bot.workspace.git.refs import Tracked, held_in
from bot.workspace.inside.lfs import Pointer
from bot.workspace.push.remote_branch import RemoteBranchState
from bot.workspace.push.staging import StagingRepo
from bot.workspace.remedies import plain


async def ignored(outbox: StagingRepo, tree: list[Tracked], paths: Collection[str]) -> list[str]:
    return await _ask(outbox, tree, ".gitignore", paths, "check-ignore", "--no-index")


async def in_lfs(outbox: StagingRepo, tree: list[Tracked], paths: Collection[str]) -> list[str]:
    said = await _ask(outbox, tree, ".gitattributes", paths, "check-attr", "filter")
    return [path for path, value in zip(said[::3], said[2::3], strict=True) if value == "lfs"]


async def _ask(
    outbox: StagingRepo, tree: list[Tracked], name: str, paths: Collection[str], *command: str
) -> list[str]:
    folders = {folder for path in paths for folder in PurePosixPath(path).parents}
    files = [entry for entry in tree if entry.path.endswith(name) and _applies(entry, folders)]
    if not files:
        return []
    with TemporaryDirectory() as top:
        for entry in files:
            place = Path(top, entry.path)
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(await outbox.git("cat-file", "blob", entry.id))
        query = os.fsencode("".join(f"./{path}\0" for path in sorted(paths)))
        arguments = ["-C", top, "--work-tree=.", *command, "-z", "--stdin"]
        found = await outbox.git(*arguments, stdin=query, codes=(0, 1))
    return [record.removeprefix("./") for record in os.fsdecode(found).split("\0")[:-1]]


def _applies(entry: Tracked, folders: set[PurePosixPath]) -> bool:
    place = PurePosixPath(entry.path)
    # Git does not check the names in what a mirror fetches.
    is_inside = ".." not in place.parts and not place.is_absolute()
    return place.parent in folders and is_inside and entry.is_file


_MAX_OBJECT = 100 << 20
_MAX_TOTAL = 500 << 20
_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_BATCH = 16 << 20
_REWRITE = "Ask the agent to take it out, of every unpushed commit too."

IsPublic = Callable[[str, str], Awaitable[bool]]
"""Whether the submodule at a path has a commit."""

ExportLfs = Callable[[Pointer], Awaitable[bytes | None]]
"""Returns a Git LFS file's content from the workspace, if it is there."""

_Written = dict[str, dict[str, bool]]
"""The paths in which each commit differs from all its parents, and whether each is new."""


class _Object(NamedTuple):
    id: str
    kind: str
    size: int
    path: str


class Inspection:
    def __init__(self, standing: RemoteBranchState, commit: str, secrets: Secrets) -> None:
        self._standing = standing
        self._outbox = standing.outbox
        self._commit = commit
        self._secrets = secrets
        self._unsearched: set[str] = set()
        """The remote's commits that have not been searched for the secrets yet."""

    async def weigh(self) -> list[_Object]:
        """The new objects. This fails if one is missing, or if they are too big."""
        listed = await self._outbox.walk(self._commit, self._standing.public, "--objects")
        paths = {line[:40]: line[41:] for line in listed}
        rows = map(str.split, await self._outbox.lines("cat-file", "--batch-check", given=paths))
        objects = [_Object(name, kind, int(size), paths[name]) for name, kind, size in rows]
        sizes = [each.size for each in objects]
        if max(sizes, default=0) > _MAX_OBJECT or sum(sizes) > _MAX_TOTAL:
            largest = max(objects, key=lambda each: each.size)
            self._refuse(largest.path, f"makes the new commits too big to push. {_REWRITE}")
        return objects

    async def run(self, start: str, is_public: IsPublic, export_lfs: ExportLfs) -> None:
        """`start` is the commit that the session began on."""
        standing = self._standing
        written = await self._written(await self._outbox.walk(self._commit, standing.public))
        earlier = {start, *filter(None, [standing.tip]), *await standing.forks(self._commit)}
        self._unsearched = {standing.base_commit, *earlier}
        await self._find_secret_names(written)
        await self._find_secrets()

        known = {entry for commit in earlier for entry in await self._outbox.tracked(commit)}
        known_paths = {entry.path for entry in known}
        new_files: set[Tracked] = set()
        lfs_files: set[Tracked] = set()
        for commit, paths in written.items():
            tree = await self._outbox.tracked(commit)
            added = {path for path, is_new in paths.items() if is_new} - known_paths
            if forced := await ignored(self._outbox, tree, added):
                self._refuse(forced[0], f"is ignored, but was added by force. {_REWRITE}")
            files = {e.path: e for e in tree if e.path in paths and e.is_file}
            new_files.update(files.values())
            lfs_files.update(files[p] for p in await in_lfs(self._outbox, tree, files))
        await self._take_lfs(new_files, lfs_files, known, export_lfs)
        await self._find_unfetchable(known, is_public)

    async def _find_secret_names(self, written: _Written) -> None:
        for paths in written.values():
            for path, is_new in paths.items():
                if is_new and await self._has_secret(os.fsencode(path)):
                    self._refuse(path, f"has a secret value in its name. {_REWRITE}")

    async def _find_secrets(self) -> None:
        objects = await self.weigh()
        for batch in _batches(objects) if self._secrets.values else ():
            query = as_lines(each.id for each in batch)
            replies = io.BytesIO(await self._outbox.git("cat-file", "--batch", stdin=query))
            for each in batch:
                replies.readline()  # its id, kind and size
                content = replies.read(each.size)
                replies.readline()
                if not await self._has_secret(content):
                    continue
                if each.kind == "commit":
                    raise Problem(f"A commit message holds a secret value. {_REWRITE}")
                self._refuse(each.path or ".", f"holds a secret value. {_REWRITE}")

    async def _has_secret(self, content: bytes) -> bool:
        """Return whether the content holds a secret that the remote's files do not hold already."""
        while any(os.fsencode(value) in content for value in self._secrets.values):
            if not self._unsearched:
                return True
            public = await held_in(self._outbox.git, self._unsearched.pop(), self._secrets.values)
            self._secrets = Secrets(set(self._secrets.values) - public)
        return False

    async def _take_lfs(
        self, files: set[Tracked], in_lfs: set[Tracked], known: set[Tracked], export: ExportLfs
    ) -> None:
        """Check the content of each new Git LFS pointer, and keep it in the outbox for the push.

        A pointer counts without an attribute too, since the clone may have rules that its commit
        lacks. Only if the workspace has no content for such a one is it a file like any other.
        """
        pointers = await lfs.pointers_among(self._outbox.git, {file.id for file in files})
        settled = {_EMPTY_BLOB, *(entry.id for entry in known if entry.id in pointers)}
        places = {(entry.path, entry.id) for entry in known}
        taken, room = list[str](), _MAX_TOTAL
        for file in sorted(files, key=lambda file: file.path):
            path, pointer = file.path, pointers.get(file.id)
            if file.id in settled or (path, file.id) in places:
                continue
            if pointer and pointer.size > min(_MAX_OBJECT, room):
                self._refuse(path, f"makes the new commits too big to push. {_REWRITE}")
            if pointer and (content := await export(pointer)):
                if await self._has_secret(content):
                    self._refuse(path, f"holds a secret value. {_REWRITE}")
                await anyio.to_thread.run_sync(self._outbox.lfs.put, pointer, content)
                settled.add(file.id)
                taken.append(path)
                room -= pointer.size
            elif file in in_lfs and pointer:
                self._refuse(path, f"is a Git LFS pointer whose content is missing. {_REWRITE}")
            elif file in in_lfs:
                self._refuse(path, f"belongs in Git LFS, but is no pointer in a commit. {_REWRITE}")
        if taken and not lfs.is_installed():
            self._refuse(taken[0], f"belongs in Git LFS, and {lfs.NOT_INSTALLED}.")
        if taken and await self._outbox.is_lfs_elsewhere(self._commit):
            self._refuse(taken[0], "belongs in Git LFS, and `.lfsconfig` names another server.")

    async def _find_unfetchable(self, known: set[Tracked], is_public: IsPublic) -> None:
        for entry in await self._outbox.tracked(self._commit):
            is_new_link = entry.is_submodule and entry not in known
            if is_new_link and not await is_public(entry.path, entry.id):
                self._refuse(
                    entry.path,
                    "is a nested repository or a submodule, at a commit that others cannot fetch. "
                    "Ask the agent to revert that, or to commit its files as plain files.",
                )

    async def _written(self, commits: list[str]) -> _Written:
        options = ["--stdin", "-r", "-z", "-c", "--raw", "--root", "--ignore-submodules=none"]
        query = as_lines(commits)
        output = await self._outbox.git("diff-tree", "--no-renames", *options, stdin=query)
        written: _Written = defaultdict(dict)
        commit = ""
        records = iter(os.fsdecode(output).split("\0"))
        for record in records:
            if not record.startswith(":"):
                commit = record
            else:
                written[commit][next(records)] = bool(re.search(r" A+$", record))
        return written

    def _refuse(self, path: str, reason: str) -> NoReturn:
        raise Problem(f"`{plain(self._secrets.mask(path))}` {reason}")


def _batches(objects: list[_Object]) -> Iterator[list[_Object]]:
    batch: list[_Object] = []
    size = 0
    for each in objects:
        batch.append(each)
        if (size := size + each.size) >= _BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


_CONFIGURATION = re.compile(
    r"""
    (^|/)(
        \.(github|gitea|forgejo)(/(workflows|actions)(/.*)?)?  # the folders too: each may be a link
      | \.gitlab(/ci([/.-].*)?)? | [^/]*\.gitlab-ci[^/]*\.ya?ml
      | \.(circleci|buildkite|woodpecker|drone|tekton|teamcity|semaphore|cirrus|jenkins|harness
          |azure-pipelines|azuredevops|pipelines|builds|zuul(\.d)?|travis|appveyor|prow|evergreen
          |codefresh|gitlab-ci|vela|cloudbuild)([/.].*)?
      | Jenkinsfile[^/]* | [^/]*\.jenkinsfile | zuul\.d(/.*)? | azure-pipelines([/.-].*)?
      | (action|bitbucket-pipelines|appveyor|buildkite|codemagic|bitrise|zuul|codefresh)\.ya?ml
      | (cloudbuild|buildspec)[^/]*\.(ya?ml|json)
    )\Z
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_IDENTITY = ("-c", "user.name=forkbot", "-c", "user.email=forkbot@localhost")


def is_ci(path: str) -> bool:
    return bool(_CONFIGURATION.search(path))


async def changed_ci(standing: RemoteBranchState, commit: str) -> list[str]:
    """Those that differ from the remote branch, and not just as merging upstream makes them."""
    outbox, tips = standing.outbox, [standing.tip] if standing.tip else []

    async def differing(old: str) -> set[str]:
        options = ["-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none"]
        listed = os.fsdecode(await outbox.git("diff-tree", *options, old, commit))
        return set(filter(is_ci, listed.split("\0")))

    expected, *others = tips + await standing.forks(commit) or [standing.base_commit]
    for other in others:
        options = ["--write-tree", "--allow-unrelated-histories", expected, other]
        tree, *_ = await outbox.lines("merge-tree", *options, codes=(0, 1))
        parents = ["-p", expected, "-p", other] if other != expected else ["-p", other]
        (expected,) = await outbox.lines(*_IDENTITY, "commit-tree", "-m", "Merge", *parents, tree)
    paths = await differing(expected)
    for tip in tips:
        paths &= await differing(tip)
    return sorted(os.fsencode(path).decode(errors="backslashreplace") for path in paths)
