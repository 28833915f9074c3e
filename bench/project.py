"""A project with its dependencies installed, and a forkbot that works on it.

`FORKBOT_BENCH_SCALE` multiplies the project's files and bytes.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from time import perf_counter

from bench import packages
from bench.bots import LARGE, Arena, Broken, Forkbot, open_arena
from bench.repository import commit
from tests.standins.model import Call, Request, Say

SCALE = float(os.environ.get("FORKBOT_BENCH_SCALE", "1"))
TRACKED, INSTALLED, BYTES = (round(count * SCALE) for count in (LARGE, 60_000, 500_000_000))
DESCRIPTION = f"{TRACKED:,} tracked files, and {INSTALLED:,} installed with {BYTES / 1e6:,.0f} MB"
INSTALL = f"python3 install.py {INSTALLED} {BYTES}"
_DEFAULT_SPARES = 4


@dataclass(frozen=True)
class Command:
    """A shell command for the model to run, and what it prints if the files are right."""

    text: str
    output: str = ""

    def __add__(self, other: "Command") -> "Command":
        return Command(f"{self.text}; {other.text}", f"{self.output}\n{other.output}")

    def check(self, result: str) -> None:
        if result.split() != self.output.split():
            raise Broken(f"`{self.text}` printed {result[:2000]!r}, and not {self.output!r}.")


_FIRST, _LAST = packages.path_of(0), packages.path_of(INSTALLED - 1)
READ_PACKAGES = Command(f"head -qn1 {_FIRST} {_LAST}", f"// {_FIRST}\n// {_LAST}")
COUNT_PACKAGES = Command(
    "find node_modules -type f -printf '%s\\n' | awk '{s += $1} END {printf \"%d %.0f\", NR, s}'",
    f"{INSTALLED} {BYTES}",
)


class Runs:
    """The model's part in the runs that one message starts. That is one run, unless it is a race.

    The model calls the command at once. It holds its next reply until `finish`, so that the check
    of all installed files which follows is in no sample.
    """

    def __init__(self, bot: "ProjectBot", command: Command, count: int = 1) -> None:
        self._bot, self._command, self._count = bot, command, count
        self._earlier_results: int | None = None
        self._results: list[tuple[float, str]] = []
        self._counts: list[str] = []
        self._released = asyncio.Event()
        bot.model.respond = self._respond

    async def first_results(self) -> float:
        """Return the moment when the model had the first tool result of every run."""
        await self._bot.until(lambda: len(self._results) == self._count, "a result", every=0.01)
        return self._results[-1][0]

    async def finish(self) -> None:
        """Let the runs end, and raise `Broken` unless each had the right files."""
        await self.first_results()
        for _, result in self._results:
            self._command.check(result)
        self._released.set()
        await self._bot.until(lambda: len(self._counts) == self._count, "a count of the files")
        for result in self._counts:
            COUNT_PACKAGES.check(result)
        await self._bot.rest()

    def _respond(self, request: Request) -> Say:
        if self._earlier_results is None:
            self._earlier_results = len(request.results)
        match request.results[self._earlier_results :]:
            case []:
                return Say(Call("bash", command=self._command.text))
            case [result]:
                self._results.append((perf_counter(), result))
                return Say(self._released, Call("bash", command=COUNT_PACKAGES.text))
            case [*_, result]:
                self._counts.append(result)
        return Say("Finished.")


class ProjectBot(Forkbot):
    """A forkbot whose repository has no `setup`, so each thread installs for itself."""

    patience = Forkbot.patience * max(1, SCALE)

    async def run(self, command: Command, prompt: str = "Go on.", thread: str = "") -> str:
        """Have the model run a command, in a thread or a new one. Return the thread."""
        runs = Runs(self, command)
        if thread:
            await self.reply(thread, prompt)
        else:
            thread = await self.mention(prompt, channel=self.slack.add_channel())
        await runs.finish()
        return thread


class PreparedBot(ProjectBot):
    """A forkbot whose repository's `setup` installs the packages."""

    spares, more_settings = _DEFAULT_SPARES, f'setup = "{INSTALL}"\n'
    if SCALE > 1:  # each spare is a whole copy, of 7 GB at ten times the size
        spares, more_settings = 1, f"{more_settings}[sandbox]\nspares = 1\n"

    async def wait_for_spares(self) -> None:
        """Wait until all spares are ready, and the bot and the disk are at rest."""
        pattern = "environments/*/spares/ready-*"

        def are_ready() -> bool:
            # `Path.glob` would fail on a folder that just went.
            return len(glob(pattern, root_dir=self.installed.data)) >= self.spares  # noqa: PTH207

        await self.until(are_ready, f"{self.spares} spares at {pattern}", every=0.1)
        await self.rest()


@asynccontextmanager
async def open_project() -> AsyncIterator[Arena]:
    """Yield an arena whose repository tracks the script that installs the packages."""
    async with open_arena(TRACKED) as arena:
        script = Path(packages.__file__).read_text()
        commit(arena.repository, {"install.py": script, ".gitignore": "node_modules\n"})
        yield arena
