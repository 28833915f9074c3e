"""Times how soon the model is asked, and how soon its first text shows."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from statistics import median
from time import perf_counter

import anyio

from bench import prose, usage
from bench.bots import LARGE, Bot, Floor, Forkbot, open_arena
from bench.figures import Compared, Report, spread
from bench.stamped import Pause, streamed
from tests.standins.model import Say

_AT_ONCE, _CHANNELS = 20, 5
_EDITS_IN_A_MINUTE = 30  # of Slack's 50
_WAITS = (1.0, 0.6, 1.4, 0.8, 1.2, 0.7, 1.6, 0.9, 1.1)  # seconds to the first token


class Duel:
    """Takes samples of forkbot and the floor in turns, so that both meet the same load."""

    def __init__(self, forkbot: Forkbot, floor: Floor) -> None:
        self.forkbot, self.floor = forkbot, floor
        self._samples: dict[Bot, list[float]] = {forkbot: [], floor: []}

    async def sample(self, measure: Callable[[Bot, int], Awaitable[float]], rounds: int) -> None:
        for number in range(rounds):
            for bot, samples in self._samples.items():
                samples.append(await measure(bot, number) * 1000)
                await bot.rest()

    def report(self, name: str, times: float, or_above: float = 0) -> Report:
        ours, floor = self._samples.values()
        return [
            Compared(name, median(ours), median(floor), " ms", times, or_above),
            f"medians of {len(ours)}, on {LARGE:,} files: "
            f"forkbot {spread(ours, ' ms')}, floor {spread(floor, ' ms')}",
        ]


@asynccontextmanager
async def _duel() -> AsyncIterator[Duel]:
    async with open_arena(LARGE) as arena:
        floor = await arena.ready(Floor)
        yield Duel(await arena.ready(Forkbot), floor)


async def mention() -> Report:
    async with _duel() as duel:
        await duel.sample(lambda bot, _: _to_last_request(bot, [(None, None)], 0.1), rounds=15)
        ours, floor = (usage.megabytes(bot.pid) for bot in (duel.forkbot, duel.floor))
    return [
        *duel.report("mention to model request", 3, or_above=50),
        f"after these threads forkbot holds {ours:.0f} MB, and the floor {floor:.0f} MB",
    ]


async def burst() -> Report:
    async with _duel() as duel:
        await duel.sample(lambda bot, _: _to_last_request(bot, _askers(bot), 1), rounds=3)
    return duel.report(f"{_AT_ONCE} new threads, to the last model request", 1, or_above=250)


async def first_text() -> Report:
    async with _duel() as duel:
        await duel.sample(_to_first_text, rounds=len(_WAITS))
    return duel.report("first token to visible text", 1, or_above=10)


def _askers(bot: Bot) -> list[tuple[str | None, str | None]]:
    return bot.slack.add_askers(_CHANNELS) * (_AT_ONCE // _CHANNELS)


async def _to_last_request(
    bot: Bot, askers: list[tuple[str | None, str | None]], wait: float
) -> float:
    model, before = bot.model, len(bot.model.asked_at)
    model.script(*(Say(Pause(wait), "Finished.") for _ in askers))
    began = perf_counter()
    threads = [await bot.mention("Fix the test.", user, channel) for user, channel in askers]
    for thread in threads:
        await bot.shown(thread, "Finished.")
    return model.asked_at[before + len(askers) - 1] - began


async def _to_first_text(bot: Bot, number: int) -> float:
    if len(edits := bot.slack.edited_at) >= _EDITS_IN_A_MINUTE:
        await anyio.sleep(max(0, edits[-_EDITS_IN_A_MINUTE] + 60 - perf_counter()))
    wait = Pause(_WAITS[number])
    bot.model.script(streamed(prose.answer(200), after=wait, per_second=480))
    thread = await bot.mention("Fix the test.")
    await bot.shown(thread, "Finished.")
    return await bot.shown(thread, "Answer") - wait.ended_at
