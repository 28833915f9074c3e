"""Chooses the ignored paths that a checkpoint leaves out, before any of them is stored."""

from collections.abc import Iterator

from ..descriptors import opened, unless_gone
from ..hashing import blob_id
from ..places import HOME, WORKSPACE
from .blobs import missing
from .cache import Omissions
from .ignored import ignored_in
from .survey import Folder
from .tree import CHUNK, read_chunks

Sizes = dict[str, int]
"""Of blobs, by their ids."""


def omissions(top: Folder, budget: int, before: Omissions, commit: str) -> Omissions:
    """The largest comes first. `commit` says what is tracked if the clone's index cannot."""
    absent = missing(_hash_unstored(top, None))
    required: Sizes = {}
    optional: dict[str, Sizes] = {}
    home = top.folders[HOME]
    parts = [(f"{HOME}/{name}", home, name, True) for name in home.statuses]
    parts += _parts(top.folders[WORKSPACE], WORKSPACE, ignored_in(WORKSPACE, commit))
    for path, folder, name, is_ignored in parts:
        if new := {blob: size for blob, size in _unstored(folder, name).items() if blob in absent}:
            (optional.setdefault(path, {}) if is_ignored else required).update(new)
    return choose(required, optional, budget, before)


def choose(
    required: Sizes, optional: dict[str, Sizes], budget: int, before: Omissions
) -> Omissions:
    """Admit the smallest paths while they fit. Content that several share is paid for once."""
    admitted = set(required)
    # However much is required, there is room for small things such as the home folder's settings.
    room = max(budget - sum(required.values()), budget // 100)
    left_out: Omissions = {}
    for size, path in sorted((sum(blobs.values()), path) for path, blobs in optional.items()):
        cost = sum(part for blob, part in optional[path].items() if blob not in admitted)
        # Otherwise it would slip in at the next checkpoint, for which the rest costs nothing.
        stays_out = path in before and size >= before[path][0] and budget <= before[path][1]
        if cost > room or (cost and stays_out):
            left_out[path] = size, budget
        else:
            room -= cost
            admitted.update(optional[path])
    return dict(reversed(left_out.items()))


def _hash_unstored(folder: Folder, descriptor: int | None) -> set[str]:
    """Note the chunks of each file that may be new, without storing them. Returns them all."""
    blobs: set[str] = set()
    for name in folder.unstored():
        with unless_gone():
            if name not in folder.contents:
                chunks = [blob_id(chunk) for chunk in read_chunks(name, descriptor)]
                folder.contents[name] = chunks, False
            blobs.update(folder.contents[name][0])
    for name, inner in folder.folders.items():
        if not inner.listing:
            with unless_gone(), opened(name, descriptor) as below:
                blobs |= _hash_unstored(inner, below)
    return blobs


def _parts(folder: Folder, path: str, ignored: set[str]) -> Iterator[tuple[str, Folder, str, bool]]:
    """Split a folder into what is ignored as a whole and what is not ignored at all."""
    for name in folder.statuses:
        inner, below = f"{path}/{name}", folder.folders.get(name)
        if not below or name == ".git" or inner in ignored:
            yield inner, folder, name, inner in ignored and name != ".git"
        else:
            rules = ignored_in(inner, None) if ".git" in below.statuses else ignored
            yield from _parts(below, inner, rules)


def _unstored(folder: Folder, name: str) -> Sizes:
    """The chunks of one file or folder that may be new."""
    if below := folder.folders.get(name):
        sizes: Sizes = {}
        for inner in below.statuses:
            sizes |= _unstored(below, inner)
        return sizes
    chunks, stored = folder.contents.get(name, ([], True))
    size = folder.statuses[name].st_size
    lengths = (min(CHUNK, size - offset) for offset in range(0, size, CHUNK))
    return {} if stored else dict(zip(chunks, lengths, strict=False))
