"""What the `forkbot` command in a sandbox asks of the bot."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bot.problem import Problem
from bot.workspace.inside.lfs import Pointer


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


Errand = Send | Propose | Fetch | FetchLfs

Attend = Callable[[Errand], Awaitable[str]]
"""The command prints what this returns. A `Problem` makes it fail, with that text."""


async def attend_to_nothing(errand: Errand) -> str:
    raise Problem("Nobody is there to do that.")
