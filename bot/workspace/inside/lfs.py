"""Git's `lfs` filter in every sandbox: it turns Git LFS pointers into their content, and back.

It stands in for git-lfs, which would try the network, and would copy each object from the mirror
into every clone and checkpoint. New content is stored where git-lfs would store it.
"""

import hashlib
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from tempfile import NamedTemporaryFile, SpooledTemporaryFile
from typing import IO, NamedTuple

from .protocol import MIRROR, WORKSPACE, python_command

LONGEST_POINTER = 1024
MOST_BYTES = 1 << 30
"""The most content that is fetched for one commit, or for one git command in a sandbox."""
VERSION = b"version https://git-lfs.github.com/spec/v1"
_POINTER = re.compile(re.escape(VERSION) + rb"\noid sha256:([0-9a-f]{64})\nsize ([1-9][0-9]*)\n")
_COMMAND = "/forkbot/bin/forkbot"  # only the tool server's sandbox has it
_MAX_PACKET = 65516
_MAX_IN_MEMORY = 32 << 20


class LfsPointer(NamedTuple):
    """What git stores in place of a large file: the SHA-256 of the content, and its size."""

    oid: str
    size: int

    @classmethod
    def parse(cls, blob: bytes) -> "LfsPointer | None":
        found = _POINTER.fullmatch(blob) if len(blob) < LONGEST_POINTER else None
        return cls(found[1].decode(), int(found[2])) if found else None

    @property
    def blob(self) -> bytes:
        return VERSION + f"\noid sha256:{self.oid}\nsize {self.size}\n".encode()

    @property
    def path(self) -> str:
        """The path of the content within a git directory."""
        return f"lfs/objects/{self.oid[:2]}/{self.oid[2:4]}/{self.oid}"


def git_settings(python: str) -> str:
    """Return the lines for /etc/gitconfig that install this filter."""

    def command(function: str) -> str:
        return shlex.join(python_command(python, "lfs", function))

    quoted = partial(json.dumps, ensure_ascii=False)
    return f"""\
[filter "lfs"]
process = {quoted(f"exec {command('serve')}")}
required = true
clean = git-lfs clean -- %f  # git prefers `process`, but `git lfs pull` looks for this
[merge "lfs"]
driver = false  # or conflict markers would be put into a pointer
[lfs]
skipDownloadErrors = true
[lfs "file://{MIRROR}"]
standaloneTransferAgent = forkbot
[lfs "customtransfer.forkbot"]
path = env
args = {quoted(command("transfer"))}
concurrent = false
direction = download
"""


def find(pointer: LfsPointer, *git_dirs: str) -> str | None:
    """Return the file with a pointer's content. One that a power cut has torn does not count."""
    for folder in (MIRROR, *git_dirs, f"{WORKSPACE}/.git"):
        path = f"{folder}/{pointer.path}"
        if _has_size(path, pointer.size):
            with suppress(OSError), open(path, "rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == pointer.oid:
                    return path
    return None


def serve() -> None:
    """Speak git's long-running filter protocol, which gitattributes(5) describes."""
    with suppress(EOFError):
        _read_fields()
        _write_fields("git-filter-server", "version=2")
        _read_fields()
        _write_fields("capability=clean", "capability=smudge", "capability=delay")
        smudger = _Smudger()
        while True:
            fields = dict(_read_fields())
            if fields["command"] == "clean":
                _clean(fields["pathname"])
            elif fields["command"] == "smudge":
                smudger.smudge(fields["pathname"], can_delay="can-delay" in fields)
            else:
                _write_fields(*(f"pathname={path}" for path in smudger.fetch_delayed()))
                _write_fields("status=success")


def transfer() -> None:
    """Serve git-lfs's own downloads, as a custom transfer agent.

    That makes `git lfs pull` work, and checkouts after `git lfs install` has replaced the filter.
    """
    room = MOST_BYTES
    for request in map(json.loads, sys.stdin):
        if request["event"] == "init":
            print("{}", flush=True)
        elif request["event"] == "download":
            pointer = LfsPointer(request["oid"], request["size"])
            why = "It is too much for one command."
            if not find(pointer) and pointer.size <= room:
                room -= pointer.size
                why = _fetch([pointer])
            reply: dict[str, object] = {"event": "complete", "oid": pointer.oid}
            if source := find(pointer):  # git-lfs moves the file that it is given
                reply["path"] = shutil.copyfile(source, f"{_git_dir()}/lfs/{pointer.oid}.part")
            else:
                reply["error"] = {"code": 404, "message": f"The content is missing. {why}"}
            print(json.dumps(reply), flush=True)


def _clean(path: str) -> None:
    """Read a file's content from git, store it if it is new, and reply with its pointer."""
    with SpooledTemporaryFile(_MAX_IN_MEMORY, dir=_git_dir()) as content:
        digest = hashlib.sha256()
        for packet in _read_packets():
            digest.update(packet)
            content.write(packet)
        pointer = LfsPointer(digest.hexdigest(), content.tell())
        content.seek(0)
        is_pointer = pointer.size < LONGEST_POINTER and content.read().startswith(VERSION)
        if _has_size(f"{MIRROR}/{pointer.path}", pointer.size):
            _reply(io.BytesIO(pointer.blob))
        elif is_pointer or not pointer.size or _is_committed_as_it_is(path, content):
            _reply(content)
        else:
            _store(pointer, content)
            _reply(io.BytesIO(pointer.blob))


def _is_committed_as_it_is(path: str, content: IO[bytes]) -> bool:
    """Return whether the index has this very content, as when it is older than its attribute."""
    with suppress(OSError), open(f"/proc/{os.getppid()}/cmdline", "rb") as command:
        if b"--renormalize" in command.read().split(b"\0"):  # git is asked to convert such files
            return False
    digest = hashlib.sha1(b"blob %d\0" % content.seek(0, os.SEEK_END), usedforsecurity=False)
    content.seek(0)
    while piece := content.read(_MAX_PACKET):
        digest.update(piece)
    return _git("rev-parse", "--quiet", "--verify", f":0:{path}") == digest.hexdigest()


def _store(pointer: LfsPointer, content: IO[bytes]) -> None:
    path = f"{_git_dir()}/{pointer.path}"
    if find(pointer, _git_dir()) != path:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as draft:
            content.seek(0)
            shutil.copyfileobj(content, draft)
        os.replace(draft.name, path)


class _Smudger:
    """Replaces pointers with content. It delays missing files, so that one call fetches all."""

    def __init__(self) -> None:
        self._delayed: dict[str, LfsPointer] = {}
        self._tried: dict[str, LfsPointer] = {}
        self._why = ""

    def smudge(self, path: str, *, can_delay: bool) -> None:
        blob = b"".join(_read_packets())
        was_tried = path in self._tried  # git does not send its blob again
        pointer = self._tried.pop(path) if was_tried else LfsPointer.parse(blob)
        if pointer is None:
            return _reply(io.BytesIO(blob))
        source = find(pointer, _git_dir())
        if not (source or was_tried):
            if can_delay:
                self._delayed[path] = pointer
                return _write_fields("status=delayed")
            self._why = _fetch([pointer])
            source = find(pointer, _git_dir())
        if not source:
            warning = f"forkbot: {path} is only a Git LFS pointer. Its content is missing."
            print(warning, self._why, file=sys.stderr)
        with open(source, "rb") if source else io.BytesIO(pointer.blob) as content:
            return _reply(content)

    def fetch_delayed(self) -> list[str]:
        delayed, self._delayed = self._delayed, {}
        if delayed:
            self._why = _fetch(delayed.values())
        self._tried |= delayed
        return list(delayed)


def _fetch(pointers: Iterable[LfsPointer]) -> str:
    """Ask the bot to bring content into the mirror, and return why some of it did not come."""
    if not os.path.exists(_COMMAND):
        return ""
    wanted = b"\0".join(each.blob for each in pointers)
    result = subprocess.run([_COMMAND, "git-lfs-fetch"], input=wanted, capture_output=True)
    return result.stdout.decode(errors="replace").strip()


def _has_size(path: str, size: int) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) == size


@cache
def _git_dir() -> str:
    return _git("rev-parse", "--path-format=absolute", "--git-common-dir")


def _git(*arguments: str) -> str:
    result = subprocess.run(["git", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    return os.fsdecode(result.stdout).removesuffix("\n")


def _read_packets() -> Iterator[bytes]:
    """Yield the packets up to the next flush. Each begins with its length, in four hex digits."""
    while (length := sys.stdin.buffer.read(4)) != b"0000":
        if not length:
            raise EOFError
        yield sys.stdin.buffer.read(int(length, 16) - 4)


def _read_fields() -> list[tuple[str, str]]:
    lines = (os.fsdecode(packet).removesuffix("\n") for packet in _read_packets())
    return [line.partition("=")[::2] for line in lines]


def _write_packets(packets: Iterable[bytes]) -> None:
    for packet in packets:
        sys.stdout.buffer.write(b"%04x" % (len(packet) + 4) + packet)
    sys.stdout.buffer.write(b"0000")
    sys.stdout.buffer.flush()


def _write_fields(*lines: str) -> None:
    _write_packets(os.fsencode(f"{line}\n") for line in lines)


def _reply(content: IO[bytes]) -> None:
    content.seek(0)
    _write_fields("status=success")
    _write_packets(iter(lambda: content.read(_MAX_PACKET), b""))
    _write_fields()
