"""A bot with nothing to do: against the floor, and with many stored sessions against few."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from statistics import median

from bench import prose
from bench.bots import SMALL, Bot, Broken, Floor, Forkbot, open_arena
from bench.figures import Compared, Report
from bot.sessions.entries import new_id
from tests.standins.model import Call, Say

_FEW, _MANY, _DAYS, _ANSWERS = 10, 10_000, 365, 3
_UNIQUE = re.compile(
    r"(?P<id>\b[0-9a-f]{12}\b)|(?P<ts>\b\d{10})(?=\.\d{6})|(?P<day>\b\d{4}-\d\d-\d\d)"
)


async def memory() -> Report:
    async with open_arena(SMALL) as arena:
        (_, ours), (_, floor) = await _take_turns(
            [await arena.add(Forkbot), await arena.add(Floor)], rounds=3
        )
    return [Compared("idle memory", ours, floor, " MB", 1.8)]


async def stored() -> Report:
    async with open_arena(SMALL) as arena:
        log = await _real_session(await arena.add(Forkbot))
        many, few = await arena.add(Forkbot, "many"), await arena.add(Forkbot, "few")
        for bot, count in (many, _MANY), (few, _FEW):
            _store_copies(log, count, bot.installed.data / "sessions")
            await _reindex(bot)
        (start, held), (start_of_few, held_by_few) = await _take_turns([many, few], rounds=5)
    name, other = f"with {_MANY:,} sessions", f"with {_FEW}"
    return [
        Compared(f"start-up {name}", start * 1000, start_of_few * 1000, " ms", 1.5, 0, other),
        Compared(f"idle memory {name}", held, held_by_few, " MB", 1.5, 0, other),
        f"each log has {_ANSWERS} answers and {len(log) / 1000:.0f} KB; "
        f"their dates are spread over {_DAYS} days",
    ]


async def _take_turns(bots: list[Bot], rounds: int) -> list[tuple[float, float]]:
    """For each bot, the median seconds to start and megabytes held."""
    samples: dict[Bot, list[tuple[float, float]]] = {bot: [] for bot in bots}
    for _ in range(rounds):
        for bot in bots:
            samples[bot].append(await bot.start_and_idle())
    return [tuple(map(median, zip(*pairs, strict=True))) for pairs in samples.values()]


async def _real_session(bot: Forkbot) -> str:
    await bot.start()
    thread = None
    for number in range(1, _ANSWERS + 1):
        command = f"head -c 1500 package0/module0/file{number}.py | tee notes{number}"
        bot.model.script(Say(Call("bash", command=command)), Say(prose.answer(1000)))
        said = await bot.slack.say(bot.slack.alice, "Fix the test.", thread=thread, mention=True)
        thread = thread or said.id
        await bot.shown(thread, f"answer {number} ·")
        await bot.rest()
    await bot.installed.shut_down()
    return bot.installed.stored()


def _store_copies(log: str, count: int, folder: Path) -> None:
    folder.parent.mkdir(mode=0o700)
    folder.mkdir(mode=0o700)
    for number in range(count):
        age = timedelta(seconds=number * _DAYS * 86400 // count)
        (folder / f"{new_id()}.jsonl").write_text(_copy(log, age))


def _copy(log: str, age: timedelta) -> str:
    """The same session, so much earlier, with ids and a thread of its own."""
    day = (datetime.now(UTC) - age).date().isoformat()

    @cache
    def fresh(kind: str, old: str) -> str:
        if kind == "ts":
            return str(int(old) - int(age.total_seconds()))
        return new_id() if kind == "id" else day

    return _UNIQUE.sub(lambda found: fresh(found.lastgroup, found[0]), log)


async def _reindex(bot: Forkbot) -> None:
    process = await bot.installed.spawn("reindex")
    _, complaints = await process.communicate()
    if process.returncode or complaints:
        raise Broken(f"The copied logs were not indexed: {complaints.decode()[-2000:]}")
