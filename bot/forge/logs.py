"""The part of a job's log that says why it failed."""

import re
from collections import deque

import anyio
import httpx

from bot.forge.endpoints import Endpoints
from bot.forge.excerpts import last_lines
from bot.forge.failures import Missing, Moved, Passing
from bot.forge.payloads import Payload
from bot.problem import Problem
from bot.secrets import Secrets

MAX_LINES = 60
MAX_CHARACTERS = 6000
TIMEOUT_SECONDS = 60.0
_LINE_CHARACTERS = 500
_LINE_BYTES = 8000  # room for colour codes, and for a secret that the cut would split

_STAMP = r"\ufeff?(?:\d{4}-\d\d-\d\dT[\d:.]+Z ?)?"
_NOISE = re.compile(
    rf"^{_STAMP}(?:##\[(?:group|endgroup|command)\])?"
    r"|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x00-\x08\x0b\x0c\x0e-\x1f]"
)
_CLEAN_UP = (b"Post job cleanup.", b"Cleaning up orphan processes")


class Tail:
    """Takes a log of any size in pieces, and keeps the lines that lead up to its last error."""

    def __init__(self) -> None:
        self._recent: deque[bytes] = deque(maxlen=MAX_LINES)
        self._unfinished = b""
        self._to_error: list[bytes] = []
        self._to_clean_up: list[bytes] = []
        self.complete = False

    def feed(self, piece: bytes) -> None:
        *lines, rest = (self._unfinished + piece).split(b"\n")
        self._unfinished = rest[:_LINE_BYTES]
        for line in lines:
            if self.complete:
                return
            self._take(line[:_LINE_BYTES].rstrip())

    def _take(self, line: bytes) -> None:
        if line.endswith(_CLEAN_UP):
            self._to_clean_up = self._to_clean_up or list(self._recent)
            self.complete = bool(self._to_error)  # later errors are the failure's aftermath
        if line:
            self._recent.append(line)
        if b"##[error]" in line[:50]:
            self._to_error = list(self._recent)

    def text(self, secrets: Secrets) -> str:
        self.feed(b"\n")
        lines = []
        for raw in self._to_error or self._to_clean_up or self._recent:
            line = secrets.mask(_NOISE.sub("", raw.decode(errors="replace")))
            line = line.rpartition("\r")[2]  # a progress bar's last state
            lines.append(line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]}…")
        return last_lines("\n".join(filter(None, lines)), MAX_CHARACTERS)


async def log_end(endpoints: Endpoints, job: int) -> str:
    try:
        await endpoints.get(Payload, f"actions/jobs/{job}/logs", "the job's log")
    except Moved as moved:
        return await _download(endpoints, moved.location)
    raise Missing("GitHub did not say where the log is.")


async def _download(endpoints: Endpoints, url: str) -> str:
    """The address is signed, so it needs no token, and it stays out of every message."""
    api, tail = endpoints.api(), Tail()
    if not url.startswith(("https://", api.base_url.partition("//")[0])):
        raise Problem("GitHub keeps the log at an address that is not secure.")
    plain = {"accept-encoding": "identity"}  # a packed piece may unpack to any size
    try:
        with anyio.fail_after(TIMEOUT_SECONDS):
            async with api.client.stream("GET", url, headers=plain, timeout=None) as response:
                if not response.is_success:
                    raise Missing(f"GitHub's log storage answered {response.status_code}.")
                async for piece in response.aiter_bytes():
                    tail.feed(piece)
                    if tail.complete:
                        break
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise Passing(f"GitHub's log storage failed ({type(error).__name__}).") from None
    return tail.text(api.secrets)
