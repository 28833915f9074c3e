"""Times new threads, forks, undo and races on an installed project, against `cp -a` of it."""

import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import median
from time import perf_counter

import anyio

from bench import usage
from bench.figures import Compared, Report, spread
from bench.project import (
    DESCRIPTION,
    READ_PACKAGES,
    SCALE,
    TRACKED,
    Command,
    PreparedBot,
    Runs,
    open_project,
)
from bench.repository import commit, path_of

_ROUNDS, _RACERS = 3, 4
_COMMITS, _CHANGED_FILES = 4, 20
_CHANGED = [path_of(number * TRACKED // _CHANGED_FILES) for number in range(_CHANGED_FILES)]
_CHANNEL_WINDOW_SECONDS = 4.2  # after this long, earlier posts in a channel delay no new one

_COPY, _COPY_CPU = "cp -a", "cp -a, in CPU"
_NEW, _PUSHED = "new thread", "new thread just after a push"
_STATUS = "new thread that begins with git status"
_FORK, _FORK_DIFF = "fork after a small change", "fork that begins with git diff"
_UNDO, _UNDO_AND_RUN = "undo of a small change", "undo, through to the next tool result"
_RACE, _RACE_CPU = "race of four", "race of four, in CPU"
_TARGETS = {
    _NEW: 0.1,
    _PUSHED: 0.1,
    _FORK: 0.1,
    _UNDO: 0.15,
    _UNDO_AND_RUN: 0.15,
    _RACE: 0.5,
    _RACE_CPU: 0.5,
}


async def forks() -> Report:
    """Measure every figure. Above the usual scale, measure only the main ones, and only once."""
    async with open_project() as arena:
        bot = await arena.add(PreparedBot)
        await bot.start()
        trial = Trial(bot, parent=await bot.run(READ_PACKAGES))
        if SCALE > 1:
            await trial.main_round()
        else:
            for _ in range(_ROUNDS):
                await trial.main_round()
                await trial.race()
            await trial.new_thread(_STATUS, Command("git status --short") + READ_PACKAGES)
            await trial.fork(_FORK_DIFF, Command("git diff"))
            # These come last, because every thread after a push begins at the pushed commit.
            for number in range(_ROUNDS):
                await trial.new_thread_after_push(arena.repository, f"push {number}\n")
    return _report(trial.seconds)


class Trial:
    """Takes the samples. Forks, undos and races all start from one thread, the parent."""

    def __init__(self, bot: PreparedBot, parent: str) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self._bot, self._parent = bot, parent
        self._changes = 0
        """How many small changes the parent's files hold."""

    async def main_round(self) -> None:
        await self._copy()
        await self._undo()
        await self.new_thread(_NEW, READ_PACKAGES)
        await self.fork(_FORK, Command("true"))

    async def new_thread(self, figure: str, command: Command) -> None:
        bot = self._bot
        await bot.wait_for_spares()
        runs, channel = Runs(bot, command), bot.slack.add_channel()
        began = perf_counter()
        await bot.mention("Fix the test.", channel=channel)
        self.seconds[figure].append(await runs.first_results() - began)
        await runs.finish()

    async def new_thread_after_push(self, repository: Path, text: str) -> None:
        commit(repository, {"pushed": text})
        await self.new_thread(_PUSHED, READ_PACKAGES + Command("cat pushed", text))

    async def fork(self, figure: str, command: Command) -> None:
        await self.change()
        await self._rest_in_parent()
        runs = Runs(self._bot, command + self._look())
        began = perf_counter()
        await self._bot.reply(self._parent, "!fork Go on.")
        self.seconds[figure].append(await runs.first_results() - began)
        await runs.finish()

    async def race(self) -> None:
        await self._rest_in_parent()
        runs, used = Runs(self._bot, self._look(), _RACERS), self._bot.cpu_seconds()
        began = perf_counter()
        await self._bot.reply(self._parent, f"!race {'test/test-model ' * _RACERS}-- Go on.")
        self.seconds[_RACE].append(await runs.first_results() - began)
        self.seconds[_RACE_CPU].append(self._bot.cpu_seconds() - used)
        await runs.finish()

    async def _copy(self) -> None:
        """Time the floor. The copy stays, because ext4 is slow to reuse freed inodes."""
        installed = self._bot.installed
        await self._bot.wait_for_spares()
        [source] = installed.data.glob("environments/*/workspace")
        command = ["cp", "-a", source, installed.folder / f"copy{len(self.seconds[_COPY])}"]
        began, used = perf_counter(), usage.ended_childrens_seconds()
        await anyio.run_process(command, stdout=subprocess.DEVNULL)
        self.seconds[_COPY].append(perf_counter() - began)
        self.seconds[_COPY_CPU].append(usage.ended_childrens_seconds() - used)

    async def _undo(self) -> None:
        bot, parent = self._bot, self._parent
        await self.change()
        await self._rest_in_parent()
        self._changes -= 1
        runs = Runs(bot, self._look())
        began = perf_counter()
        await bot.reply(parent, "!undo")
        told = await bot.until(
            lambda: bot.slack.shown_at(parent, "the files back to", after=began),
            "the end of the undo",
            every=0.002,
        )
        await bot.reply(parent, "Go on.")
        self.seconds[_UNDO].append(told - began)
        self.seconds[_UNDO_AND_RUN].append(await runs.first_results() - began)
        await runs.finish()

    async def change(self) -> None:
        """Have the parent add a line to each of a few files, in a few commits."""
        steps = (
            f"echo changed | tee -a {' '.join(_CHANGED[number::_COMMITS])} >/dev/null; "
            "git commit -qam Change"
            for number in range(_COMMITS)
        )
        self._changes += 1
        await self._bot.run(Command("; ".join(steps)) + self._look(), thread=self._parent)

    def _look(self) -> Command:
        """Return a quick command that shows whether a workspace has the parent's files."""
        lines = f"cat {' '.join(_CHANGED)} | grep -c changed"
        commits = "git rev-list --count --grep=Change HEAD"
        return (
            READ_PACKAGES
            + Command(lines, str(self._changes * _CHANGED_FILES))
            + Command(commits, str(self._changes * _COMMITS))
        )

    async def _rest_in_parent(self) -> None:
        """Wait for the spares, and until Slack's limits allow posts in the parent's channel."""
        allowed_at = anyio.current_time() + _CHANNEL_WINDOW_SECONDS
        await self._bot.wait_for_spares()
        await anyio.sleep_until(allowed_at)


def _report(seconds: dict[str, list[float]]) -> Report:
    samples = {name: [each * 1000 for each in values] for name, values in seconds.items()}
    ms = {name: median(values) for name, values in samples.items()}
    report: Report = [
        Compared(name, ms[name], ms[_COPY_CPU if name == _RACE_CPU else _COPY], " ms", times)
        for name, times in _TARGETS.items()
        if name in ms
    ]
    for name in filter(ms.__contains__, (_STATUS, _FORK_DIFF)):
        report.append(f"{name}, once: {ms[name]:,.0f} ms, {ms[name] / ms[_COPY]:.2f}x")
    return [
        *report,
        f"the floor is cp -a of {DESCRIPTION}",
        f"medians of {len(samples[_COPY])}, each with all spares ready ({PreparedBot.spares})",
        *(f"  {name}: {spread(values, ' ms')}" for name, values in samples.items() if values[1:]),
    ]
