"""Stands between the clone and its `origin`, so that a fetch first has the mirror refreshed."""

import os
import re
import subprocess
import sys
from contextlib import suppress

from ..helper.desk import FAILED, UNATTENDED
from ..places import MIRROR
from .asking import ask

NO_PUSH = (
    "forkbot: You cannot push from here. Run `forkbot propose-pr TITLE DESCRIPTION`, "
    "and the bot pushes your work once a person confirms."
)


def upload_pack(repository: str) -> None:
    command = ["git", "upload-pack", repository]
    if repository != MIRROR:
        os.execvp("git", command)
    if "version=2" not in os.environ.get("GIT_PROTOCOL", ""):  # the refs are then listed at once
        _refresh([])
        os.execvp("git", command)
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as server:
        assert server.stdin
        request = _first_request()
        pulls = re.findall(rb"ref-prefix refs/pull/([0-9]+)/head\n", request)
        _refresh(sorted({*map(int, pulls)}))
        with suppress(BrokenPipeError):
            while request:
                server.stdin.write(request)
                request = os.read(0, 1 << 16)
    sys.exit(server.returncode)


def _first_request() -> bytes:
    """It names the refs that git wants. Each packet begins with its length, and 0 ends them."""
    request = b""
    while length := _read(4):
        request += length + _read(int(length, 16) - 4)
        if length == b"0000":
            break
    return request


def _read(size: int) -> bytes:
    data = b""
    while len(data) < size and (piece := os.read(0, size - len(data))):
        data += piece
    return data


def _refresh(pulls: list[int]) -> None:
    wanted: list[int | None] = [*pulls] or [None]
    for pull in wanted:
        code, answer = ask({"type": "fetch", "pull": pull})
        if code == FAILED:
            raise OSError(f"Nothing was fetched, as the mirror could not be refreshed. {answer}")
        if code == UNATTENDED:  # a `setup` that fetches must go on working
            print(f"forkbot: Fetching from the mirror as it is. {answer}", file=sys.stderr)
