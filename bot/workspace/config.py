"""What the `forkbot` command in a sandbox asks of the bot.

What one repository's sandboxes are given: a setup, variables, services and a way out.

What happened around a sandbox that no command's output shows.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bot.problem import Problem
from bot.secrets import secrets_of_values
from bot.workspace.inside.lfs import Pointer
from bot.workspace.proxy.hosts import Refusal
from bot.workspace.sandbox.backend import Mount


@dataclass(frozen=True)
class Send:
    name: str
    """One printable file name, with no folder."""
    data: bytes


@dataclass(frozen=True)
class Propose:
    title: str
    description: str


@dataclass(frozen=True)
class Fetch:
    pull: int | None = None
    """A pull request whose head is wanted too."""


@dataclass(frozen=True)
class FetchLfs:
    """Git is checking out Git LFS files whose content the mirror lacks."""

    pointers: tuple[Pointer, ...]


HostCall = Send | Propose | Fetch | FetchLfs

Attend = Callable[[HostCall], Awaitable[str]]
"""The command prints what this returns. A `Problem` makes it fail, with that text."""


async def attend_to_nothing(errand: HostCall) -> str:
    raise Problem("Nobody is there to do that.")


Verdict = Literal["allow", "deny", "pending"]

Permit = Callable[[str], Awaitable[Verdict]]
"""Judges a lower-case ASCII name or an address, for each connection to it. It returns at once."""


async def deny_everything(host: str) -> Verdict:
    return "deny"


async def allow_everything(host: str) -> Verdict:
    return "allow"


async def lend_nothing() -> Sequence[Mount]:
    return ()


@dataclass(frozen=True)
class SetupCommand:
    command: str
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Secrets that only the run on the default branch gets."""
    name: str = ""
    """Keeps apart the environments of several settings tables with one address."""
    seconds: float = 1800
    retry_seconds: float = 120
    """For how long a failure is given to new threads, instead of another try."""

    @property
    def secrets(self) -> list[str]:
        """The values of `env`, and the passwords inside them."""
        return secrets_of_values(self.env.values())


@dataclass(frozen=True)
class SandboxConfig:
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables for every command. They may be secrets."""
    start: str | None = None
    """A command that runs in each new sandbox, before anything else."""
    allow_hosts: Sequence[str] = ()
    """Each is `host`, `host:port` or `*.example.com`."""
    permit: Permit = deny_everything
    """Asked about every other host that may be public."""
    on_refusal: Callable[[Refusal], None] = lambda refusal: None
    """Hears of each connection that the gate turns down."""
    start_seconds: float = 20
    """How long the tools wait for `start`. After that it runs on beside them."""
    setup: SetupCommand | None = None
    submodules: Sequence[str] = ()
    """The addresses of those that may be fetched with the operator's credentials."""
    lend: Callable[[], Awaitable[Sequence[Mount]]] = lend_nothing
    """Further folders for the tools to see. Asked at each start of their sandbox."""
    attend: Attend = attend_to_nothing
    """Gets several errands at once, each in a task that is cancelled when its command ends."""

    @property
    def secrets(self) -> list[str]:
        """The values of `env`, and the passwords inside them."""
        return secrets_of_values(self.env.values())


_MOST = 10


class Notes:
    """Kept for the model's next tool result. A client that retries makes one note, not many."""

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._overflowed = False

    def add(self, note: str) -> None:
        if note in self._notes:
            return
        if len(self._notes) < _MOST:
            self._notes.append(note)
        else:
            self._overflowed = True

    def take(self) -> list[str]:
        notes = self._notes + (["[More notes were left out.]"] if self._overflowed else [])
        self._notes, self._overflowed = [], False
        return notes
