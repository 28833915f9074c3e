"""The CPU time of the bot's process for a 1 MB answer, against a 100 KB one."""

import asyncio
from statistics import median
from time import perf_counter

import anyio

from bench import prose, usage
from bench.bots import SMALL, Broken, Forkbot, open_arena
from bench.figures import Compared, Report, spread
from bench.stamped import Pause, streamed

_LONG, _SHORT = 1_000_000, 100_000
_PER_SECOND = 4000  # a little more than a post a second can carry
_SHORT_STARTS = (0, 140, 280)  # seconds, across the six minutes that the long one takes
_IDLE_SECONDS = 5
_PATIENCE = 1200


async def cpu() -> Report:
    async with open_arena(SMALL) as arena:
        one, other = await arena.ready(Forkbot, "long"), await arena.ready(Forkbot, "short")
        [(long, seconds)], shorts = await asyncio.gather(
            _answer_at(one, _LONG, (0,)), _answer_at(other, _SHORT, _SHORT_STARTS)
        )
    short = [used for used, _ in shorts]
    return [
        Compared("CPU for a 1 MB answer", long, median(short), " s", 12, 0, "100 KB"),
        f"net of idle, streamed at about {_PER_SECOND:,} bytes a second, with all rate limits on",
        f"the 1 MB took {seconds:.0f} s to deliver; meanwhile a second process "
        f"took {spread(short, ' s')} of CPU for each of {len(short)} of 100 KB",
    ]


async def _answer_at(bot: Forkbot, size: int, starts: tuple[int, ...]) -> list[tuple[float, float]]:
    """For each answer, its seconds of CPU and its seconds on the clock."""
    before = usage.own_seconds(bot.pid)
    await anyio.sleep(_IDLE_SECONDS)
    idle_share = (usage.own_seconds(bot.pid) - before) / _IDLE_SECONDS
    origin, samples = perf_counter(), []
    for start in starts:
        await anyio.sleep(max(0, origin + start - perf_counter()))
        began, before = perf_counter(), usage.own_seconds(bot.pid)
        await _answer(bot, size)
        seconds = perf_counter() - began
        samples.append((usage.own_seconds(bot.pid) - before - idle_share * seconds, seconds))
    return samples


async def _answer(bot: Forkbot, size: int) -> None:
    slack, text, prompt = bot.slack, prose.answer(size), f"Write {size} bytes."
    bot.model.when(prompt, streamed(text, after=Pause(1), per_second=_PER_SECOND))
    thread = await bot.mention(prompt)

    def delivered() -> bool:
        return bool(slack.shown_at(thread, "answer 1 ·")) and not slack.working()

    await bot.until(delivered, f"the end of {size:,} bytes", within=_PATIENCE, every=0.5)
    await bot.rest()
    if (copies := prose.copies(text, [post.text for post in slack.posts(thread)])) != 1:
        raise Broken(f"The posts hold {copies} whole copies of the answer of {size:,} bytes.")
