"""The checks that a commit must pass before it is pushed, and the CI files that it changes.

They read only the staging repository's copy of the commit, which is the one that gets pushed.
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

from bot.phrases import plain
from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.git import lfs
from bot.workspace.git.command import as_lines
from bot.workspace.git.commit_search import values_in_commit
from bot.workspace.git.refs import Tracked
from bot.workspace.inside.lfs import LfsPointer
from bot.workspace.push.remote_branch import RemoteBranchState
from bot.workspace.push.staging import StagingRepo

_MAX_OBJECT_BYTES = 100 << 20
_MAX_TOTAL_BYTES = 500 << 20
_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_BATCH_BYTES = 16 << 20
_REMEDY = "Ask the agent to take it out, of every unpushed commit too."

IsFetchable = Callable[[str, str], Awaitable[bool]]
"""Returns whether others can fetch a commit (the second argument) of the submodule at a path."""

ExportLfs = Callable[[LfsPointer], Awaitable[bytes | None]]
"""Returns a Git LFS file's content from the workspace, if it is there."""

_Changes = dict[str, dict[str, bool]]
"""The paths in which each commit differs from all its parents, and whether each is new."""

_CI_PATH = re.compile(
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


class _Object(NamedTuple):
    id: str
    kind: str
    size: int
    path: str


class PushChecks:
    """Checks the new commits of one push, and raises a `Problem` for the first fault.

    It refuses secrets, ignored files that were added by force, objects that are too big, broken Git
    LFS files, and submodule commits that others cannot fetch.
    """

    def __init__(self, state: RemoteBranchState, commit: str, secrets: Secrets) -> None:
        self._state = state
        self._staging = state.staging
        self._commit = commit
        self._secrets = secrets
        self._unsearched: set[str] = set()
        """The remote's commits that have not been searched for the secrets yet."""

    async def check_sizes(self) -> list[_Object]:
        """Return the new objects. Fail if one is missing, or if they are too big."""
        listed = await self._staging.walk(self._commit, self._state.public, "--objects")
        paths = {line[:40]: line[41:] for line in listed}
        rows = map(str.split, await self._staging.lines("cat-file", "--batch-check", given=paths))
        objects = [_Object(name, kind, int(size), paths[name]) for name, kind, size in rows]
        sizes = [each.size for each in objects]
        if max(sizes, default=0) > _MAX_OBJECT_BYTES or sum(sizes) > _MAX_TOTAL_BYTES:
            largest = max(objects, key=lambda each: each.size)
            self._refuse(largest.path, f"makes the new commits too big to push. {_REMEDY}")
        return objects

    async def run(self, start: str, is_fetchable: IsFetchable, export_lfs: ExportLfs) -> None:
        """Run every check. `start` is the commit that the session began on."""
        state = self._state
        changes = await self._changes_of(await self._staging.walk(self._commit, state.public))
        earlier = {start, *filter(None, [state.tip]), *await state.forks(self._commit)}
        self._unsearched = {state.base_commit, *earlier}
        await self._check_names(changes)
        await self._check_contents()

        known = {entry for commit in earlier for entry in await self._staging.tracked(commit)}
        known_paths = {entry.path for entry in known}
        new_files: set[Tracked] = set()
        lfs_files: set[Tracked] = set()
        for commit, paths in changes.items():
            tree = await self._staging.tracked(commit)
            added = {path for path, is_new in paths.items() if is_new} - known_paths
            if forced := await _ignored_paths(self._staging, tree, added):
                self._refuse(forced[0], f"is ignored, but was added by force. {_REMEDY}")
            files = {e.path: e for e in tree if e.path in paths and e.is_file}
            new_files.update(files.values())
            lfs_files.update(files[p] for p in await _lfs_paths(self._staging, tree, files))
        await self._stage_lfs(new_files, lfs_files, known, export_lfs)
        await self._check_submodules(known, is_fetchable)

    async def _check_names(self, changes: _Changes) -> None:
        for paths in changes.values():
            for path, is_new in paths.items():
                if is_new and await self._has_secret(os.fsencode(path)):
                    self._refuse(path, f"has a secret value in its name. {_REMEDY}")

    async def _check_contents(self) -> None:
        objects = await self.check_sizes()
        for batch in _batches(objects) if self._secrets.values else ():
            query = as_lines(each.id for each in batch)
            replies = io.BytesIO(await self._staging.git("cat-file", "--batch", stdin=query))
            for each in batch:
                replies.readline()  # its id, kind and size
                content = replies.read(each.size)
                replies.readline()
                if not await self._has_secret(content):
                    continue
                if each.kind == "commit":
                    raise Problem(f"A commit message holds a secret value. {_REMEDY}")
                self._refuse(each.path or ".", f"holds a secret value. {_REMEDY}")

    async def _has_secret(self, content: bytes) -> bool:
        """Return whether the content holds a secret that the remote's files do not hold already."""
        while any(os.fsencode(value) in content for value in self._secrets.values):
            if not self._unsearched:
                return True
            commit = self._unsearched.pop()
            public = await values_in_commit(self._staging.git, commit, self._secrets.values)
            self._secrets = Secrets(set(self._secrets.values) - public)
        return False

    async def _stage_lfs(
        self, files: set[Tracked], in_lfs: set[Tracked], known: set[Tracked], export: ExportLfs
    ) -> None:
        """Check the content of each new Git LFS pointer, and stage it for the push.

        A pointer counts without an attribute too, since the clone may have rules that its commit
        lacks. Such a pointer is an ordinary file only if the workspace has no content for it.
        """
        pointers = await lfs.pointers_among(self._staging.git, {file.id for file in files})
        accepted = {_EMPTY_BLOB, *(entry.id for entry in known if entry.id in pointers)}
        places = {(entry.path, entry.id) for entry in known}
        staged, bytes_left = list[str](), _MAX_TOTAL_BYTES
        for file in sorted(files, key=lambda file: file.path):
            path, pointer = file.path, pointers.get(file.id)
            if file.id in accepted or (path, file.id) in places:
                continue
            if pointer and pointer.size > min(_MAX_OBJECT_BYTES, bytes_left):
                self._refuse(path, f"makes the new commits too big to push. {_REMEDY}")
            if pointer and (content := await export(pointer)):
                if await self._has_secret(content):
                    self._refuse(path, f"holds a secret value. {_REMEDY}")
                await anyio.to_thread.run_sync(self._staging.lfs.put, pointer, content)
                accepted.add(file.id)
                staged.append(path)
                bytes_left -= pointer.size
            elif file in in_lfs and pointer:
                self._refuse(path, f"is a Git LFS pointer whose content is missing. {_REMEDY}")
            elif file in in_lfs:
                self._refuse(path, f"belongs in Git LFS, but is no pointer in a commit. {_REMEDY}")
        if staged and not lfs.is_installed():
            self._refuse(staged[0], f"belongs in Git LFS, and {lfs.NOT_INSTALLED}.")
        if staged and await self._staging.is_lfs_elsewhere(self._commit):
            self._refuse(staged[0], "belongs in Git LFS, and `.lfsconfig` names another server.")

    async def _check_submodules(self, known: set[Tracked], is_fetchable: IsFetchable) -> None:
        for entry in await self._staging.tracked(self._commit):
            is_new_link = entry.is_submodule and entry not in known
            if is_new_link and not await is_fetchable(entry.path, entry.id):
                self._refuse(
                    entry.path,
                    "is a nested repository or a submodule, at a commit that others cannot fetch. "
                    "Ask the agent to revert that, or to commit its files as plain files.",
                )

    async def _changes_of(self, commits: list[str]) -> _Changes:
        options = ["--stdin", "-r", "-z", "-c", "--raw", "--root", "--ignore-submodules=none"]
        query = as_lines(commits)
        output = await self._staging.git("diff-tree", "--no-renames", *options, stdin=query)
        changes: _Changes = defaultdict(dict)
        commit = ""
        records = iter(os.fsdecode(output).split("\0"))
        for record in records:
            if not record.startswith(":"):
                commit = record
            else:
                changes[commit][next(records)] = bool(re.search(r" A+$", record))
        return changes

    def _refuse(self, path: str, reason: str) -> NoReturn:
        raise Problem(f"`{plain(self._secrets.mask(path))}` {reason}")


async def changed_ci_files(state: RemoteBranchState, commit: str) -> list[str]:
    """Return the CI files that pushing a commit would change on the remote branch.

    A change that comes only from merging upstream does not count.
    """
    staging, tips = state.staging, [state.tip] if state.tip else []

    async def differing(old: str) -> set[str]:
        options = ["-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none"]
        listed = os.fsdecode(await staging.git("diff-tree", *options, old, commit))
        return set(filter(is_ci_file, listed.split("\0")))

    expected, *others = tips + await state.forks(commit) or [state.base_commit]
    for other in others:
        options = ["--write-tree", "--allow-unrelated-histories", expected, other]
        tree, *_ = await staging.lines("merge-tree", *options, codes=(0, 1))
        parents = ["-p", expected, "-p", other] if other != expected else ["-p", other]
        (expected,) = await staging.lines(*_IDENTITY, "commit-tree", "-m", "Merge", *parents, tree)
    paths = await differing(expected)
    for tip in tips:
        paths &= await differing(tip)
    return sorted(os.fsencode(path).decode(errors="backslashreplace") for path in paths)


def is_ci_file(path: str) -> bool:
    """Return whether a path configures a CI service."""
    return bool(_CI_PATH.search(path))


async def _ignored_paths(
    staging: StagingRepo, tree: list[Tracked], paths: Collection[str]
) -> list[str]:
    """Return the paths that the tree's own `.gitignore` files ignore."""
    return await _query_rules(staging, tree, ".gitignore", paths, "check-ignore", "--no-index")


async def _lfs_paths(
    staging: StagingRepo, tree: list[Tracked], paths: Collection[str]
) -> list[str]:
    """Return the paths that the tree's own `.gitattributes` files assign to Git LFS."""
    fields = await _query_rules(staging, tree, ".gitattributes", paths, "check-attr", "filter")
    return [path for path, value in zip(fields[::3], fields[2::3], strict=True) if value == "lfs"]


async def _query_rules(
    staging: StagingRepo, tree: list[Tracked], name: str, paths: Collection[str], *command: str
) -> list[str]:
    """Run a git command on the paths, in a folder with only the tree's files called `name`."""
    folders = {folder for path in paths for folder in PurePosixPath(path).parents}
    files = [entry for entry in tree if entry.path.endswith(name) and _is_file_in(entry, folders)]
    if not files:
        return []
    with TemporaryDirectory() as top:
        for entry in files:
            place = Path(top, entry.path)
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(await staging.git("cat-file", "blob", entry.id))
        query = os.fsencode("".join(f"./{path}\0" for path in sorted(paths)))
        arguments = ["-C", top, "--work-tree=.", *command, "-z", "--stdin"]
        found = await staging.git(*arguments, stdin=query, codes=(0, 1))
    return [record.removeprefix("./") for record in os.fsdecode(found).split("\0")[:-1]]


def _is_file_in(entry: Tracked, folders: set[PurePosixPath]) -> bool:
    """Return whether an entry is a regular file in one of the folders, inside the tree."""
    place = PurePosixPath(entry.path)
    # Git does not check the names in what a mirror fetches.
    is_inside = ".." not in place.parts and not place.is_absolute()
    return place.parent in folders and is_inside and entry.is_file


def _batches(objects: list[_Object]) -> Iterator[list[_Object]]:
    batch: list[_Object] = []
    size = 0
    for each in objects:
        batch.append(each)
        if (size := size + each.size) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
