"""Frees the blobs of a repository's shared store that no checkpoint needs: mark and sweep.

The roots are the checkpoints of the sessions and of the present environments. Marking them and
drafting the new packs takes no lock, so that sessions go on working. Then checkpoints are held up
for a moment, while what they pinned meanwhile is marked and the drafts replace the old packs.
"""

import fcntl
import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from glob import glob

from ..protocol import JsonDict
from .pack_index import blob_sizes

SESSIONS_FILE = "/sessions.json"
"""Has `ignored`, the sessions that need nothing here, and `logged`, the checkpoints of others."""

_SHARED = "/prepared"
_PACKS = f"{_SHARED}/objects/pack"
_DRAFTS = f"{_SHARED}/drafts"
# A store's own settings may be damaged, so git reads each as an alternate of an empty repository.
_EMPTY_REPOSITORY = "/tmp/empty.git"
_GIT = ("git", f"--git-dir={_EMPTY_REPOSITORY}", "-c", "pack.writeReverseIndex=false")


def sweep(repository: str, dry_run: bool) -> JsonDict:
    """Free the dead blobs. Return their size, the damaged sessions, and what else went wrong.

    Nothing is freed if a session is damaged, since it may need any blob.
    """
    subprocess.run(["git", "init", "-q", "--bare", "--template=", _EMPTY_REPOSITORY], check=True)
    marker, packs = _Marker(repository), _read_packs({})
    marker.mark_all()
    if marker.damaged or dry_run:
        dead = 0 if marker.damaged else sum(pack.dead_bytes(marker.live) for pack in packs.values())
        return {"size": dead, "damaged": sorted(marker.damaged), "failures": []}

    with _clearing_drafts():
        for pack in packs.values():
            with suppress(OSError):  # it is tried again once other packs have made room
                pack.draft(marker.live)
        for folder in (f"{_SHARED}/objects", _SHARED):  # both stay locked until the process ends
            fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
        past_environments = marker.mark_all()
        if marker.damaged:
            return {"size": 0, "damaged": sorted(marker.damaged), "failures": []}
        _unpin(past_environments)
        failures = _mend_packs(packs)
        freed = 0
        for pack in sorted(_read_packs(packs).values(), key=lambda p: p.live_bytes(marker.live)):
            try:
                freed += pack.drop_dead(marker.live)
            except OSError as error:
                failures.append(str(error))
        _sync(_PACKS)
    return {"size": freed, "damaged": [], "failures": failures}


# Marking


class _Marker:
    """Collects the blobs that the roots lead to."""

    def __init__(self, repository: str) -> None:
        self.live: set[str] = set()
        self.damaged: set[str] = set()
        """The sessions that have a checkpoint whose listings cannot all be read."""
        self._repository = repository
        self._walked: set[str] = set()
        """The listings below which everything is marked."""
        with open(SESSIONS_FILE) as file:
            sessions = json.load(file)
        self._ignored = set(sessions["ignored"])
        self._logged: dict[str, list[str]] = sessions["logged"]
        # A session whose repository is unknown has its listings in any of these.
        self._borrowed = [*glob("/mirrors/*.git/prepared/objects"), *glob("/mirrors/*.git/objects")]

    def mark_all(self) -> set[str]:
        """Mark the roots that are new since the last call. Return the past environments."""
        # Environments come first, since one is replaced only after its sessions have pinned it.
        pinned = _pins(_SHARED)
        needed = _present_environments(self._repository, pinned)
        stores = {name[:-4] for name in os.listdir("/checkpoints") if name.endswith(".git")}
        for session in (stores | self._logged.keys()) - self._ignored:
            store = f"/checkpoints/{session}.git"
            try:
                self._mark({*_pins(store), *self._logged.get(session, ())}, store)
            except (OSError, ValueError):
                self.damaged.add(session)
        for environment in needed:
            with suppress(OSError, ValueError):  # a damaged environment is built again
                self._mark({environment}, _SHARED)
        return pinned - needed

    def _mark(self, checkpoints: set[str], store: str) -> None:
        """Mark all that the checkpoints lead to. Raise if one of their listings cannot be read."""
        wanted, reached = [*checkpoints - self._walked], set[str]()
        if not wanted:
            return
        with _cat_file([f"{store}/objects", *self._borrowed]) as git:
            while wanted:
                if (listing := wanted.pop()) in reached or listing in self._walked:
                    continue
                reached.add(listing)
                self.live.add(listing)
                for entry in json.loads(_read_blob(git, listing)).values():
                    self.live.update(entry.get("chunks", ()))
                    wanted += [entry["listing"]] if "listing" in entry else []
        self._walked |= reached


def _pins(store: str) -> set[str]:
    try:
        return set(os.listdir(f"{store}/refs/checkpoints"))
    except FileNotFoundError:
        return set()


def _present_environments(repository: str, pinned: set[str]) -> set[str]:
    """Return the pins that an environment's result names, or all while one is being built."""
    results = ""
    for folder in glob(f"/environments/{repository}-{'?' * 8}"):
        # A build may end or begin between two looks, so the lock is tested before and after.
        is_locked = _is_locked(f"{folder}/lock")
        try:
            with open(f"{folder}/result.json", errors="replace") as file:
                results += file.read()
        except FileNotFoundError:
            if is_locked or _is_locked(f"{folder}/lock"):
                return pinned
    return {pin for pin in pinned if pin in results}


def _is_locked(path: str) -> bool:
    try:
        with suppress(FileNotFoundError), open(path) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _cat_file(objects: Iterable[str]) -> "subprocess.Popen[bytes]":
    env = {**os.environ, "GIT_ALTERNATE_OBJECT_DIRECTORIES": ":".join(objects)}
    command, pipe = [*_GIT, "cat-file", "--batch"], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env)


def _read_blob(git: "subprocess.Popen[bytes]", blob: str) -> bytes:
    assert git.stdin and git.stdout
    os.write(git.stdin.fileno(), f"{blob}\n".encode())
    _, _, size = git.stdout.readline().split()  # a missing blob gets two words, so this raises
    return git.stdout.read(int(size) + 1)[:-1]


# Sweeping


class _Pack:
    """One pack of the shared store. Its methods take the ids of the live blobs."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._sizes = blob_sizes(path)
        self._draft: tuple[list[str], str] | None = None
        """The blobs that a new pack has, and its path."""

    def live_bytes(self, live: set[str]) -> int:
        return sum(size for blob, size in self._sizes.items() if blob in live)

    def dead_bytes(self, live: set[str]) -> int:
        return sum(size for blob, size in self._sizes.items() if blob not in live)

    def draft(self, live: set[str]) -> str | None:
        """Return the path of a draft with the live blobs, or None if all or none are live."""
        kept = [blob for blob in self._sizes if blob in live]
        if len(kept) in (0, len(self._sizes)):
            return None
        if not (self._draft and self._draft[0] == kept):
            self._draft = kept, _write_draft(kept, os.path.basename(self._path))
        return self._draft[1]

    def drop_dead(self, live: set[str]) -> int:
        """Replace the pack with one that has only its live blobs. Return the bytes freed."""
        if not (dead := self.dead_bytes(live)):
            return 0
        # Git uses a pack only while it has both files. If a kill leaves one, that is the index,
        # which holds no content.
        if draft := self.draft(live):
            for suffix in (".idx", ".pack"):
                os.replace(draft + suffix, f"{_PACKS}/{os.path.basename(draft)}{suffix}")
            _sync(_PACKS)
        os.unlink(f"{self._path}.pack")
        for path in glob(f"{self._path}.*"):
            os.unlink(path)
        return dead


def _pack_paths() -> set[str]:
    return {path.removesuffix(".pack") for path in glob(f"{_PACKS}/pack-*.pack")}


def _read_packs(known: dict[str, _Pack]) -> dict[str, _Pack]:
    """Return the packs whose index can be read, by their paths. `known` are not read again."""
    packs = {}
    for path in _pack_paths():
        with suppress(OSError):
            packs[path] = known.get(path) or _Pack(path)
    return packs


def _mend_packs(known: dict[str, _Pack]) -> list[str]:
    """Clear up after killed writers, whose files may hold dead content. Return what failed."""
    packs, failures = _pack_paths(), []
    for path in glob(f"{_PACKS}/*"):
        if os.path.splitext(path)[0] not in packs:  # a temporary file, or an index alone
            os.unlink(path)
    for path in packs - _read_packs(known).keys():
        with suppress(FileNotFoundError):
            os.unlink(f"{path}.idx")
        try:
            _git(f"{_SHARED}/objects", "index-pack", f"{path}.pack")
        except OSError as error:
            failures.append(f"{os.path.basename(path)}.pack cannot be read: {error}")
    return failures


def _write_draft(blobs: list[str], original: str) -> str:
    """Copy blobs of the shared store to a new pack, and return its path without a suffix."""
    folder = f"{_DRAFTS}/{original}"  # two packs with the same live blobs get equal drafts
    os.makedirs(f"{folder}/pack", exist_ok=True)
    try:
        ids = "".join(f"{blob}\n" for blob in blobs)
        options = ["-q", "--window=0", "--depth=0", f"{folder}/pack"]
        draft = f"{folder}/pack-{_git(folder, 'pack-objects', *options, stdin=ids)}"
        _sync(f"{draft}.pack", f"{draft}.idx")
    except OSError:
        shutil.rmtree(folder)  # on a full disk, half a pack would keep it full
        raise
    return draft


@contextmanager
def _clearing_drafts() -> Iterator[None]:
    """Delete the drafts of a killed sweep, and after the block those of this one."""
    shutil.rmtree(_DRAFTS, ignore_errors=True)
    try:
        yield
    finally:
        shutil.rmtree(_DRAFTS, ignore_errors=True)


def _unpin(environments: set[str]) -> None:
    """Delete the pins of environments before their blobs, since a pin vouches for those."""
    for environment in environments:
        os.unlink(f"{_SHARED}/refs/checkpoints/{environment}")
    if environments:
        _sync(f"{_SHARED}/refs/checkpoints")


def _git(objects: str, *arguments: str, stdin: str = "") -> str:
    """Run git, which reads the shared store's blobs and writes to the folder `objects`."""
    env = {
        **os.environ,
        "GIT_OBJECT_DIRECTORY": objects,
        "GIT_ALTERNATE_OBJECT_DIRECTORIES": f"{_SHARED}/objects",
    }
    command = [*_GIT, *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, env=env)
    if result.returncode:
        raise OSError(result.stderr.strip().rpartition("\n")[2] or "git was killed")
    return result.stdout.strip()


def _sync(*paths: str) -> None:
    for path in paths:
        file = os.open(path, os.O_RDONLY)
        try:
            os.fsync(file)
        finally:
            os.close(file)
