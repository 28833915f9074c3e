"""Times 20 threads at once that call no tool, against the model's own time."""

from statistics import median
from time import perf_counter

from bench import prose
from bench.bots import Broken
from bench.figures import Compared, Report, spread
from bench.project import DESCRIPTION, READ_PACKAGES, PreparedBot, open_project
from bench.stamped import timed

_THREADS, _CHANNELS, _ROUNDS = 20, 5, 3
_FIRST_TOKEN_SECONDS, _MODEL_SECONDS = 1, 4
_ANSWER = prose.answer(1000)


async def no_tools() -> Report:
    async with open_project() as arena:
        bot = await arena.add(PreparedBot)
        await bot.start()
        await bot.run(READ_PACKAGES)
        await bot.wait_for_spares()
        samples = [await _to_final_answers(bot) for _ in range(_ROUNDS)]
    name = f"{_THREADS} threads with no tool call, until all are final"
    return [
        Compared(name, median(samples), _MODEL_SECONDS, " s", 1.1, floor_name="model"),
        f"the median of {_ROUNDS}: {spread(samples, ' s')}; {DESCRIPTION}",
    ]


async def _to_final_answers(bot: PreparedBot) -> float:
    slack = bot.slack
    await _reset_rate_limits(bot)
    bot.model.respond = lambda _: timed(_ANSWER, _FIRST_TOKEN_SECONDS, _MODEL_SECONDS)
    askers = slack.add_askers(_CHANNELS) * (_THREADS // _CHANNELS)
    began = perf_counter()
    threads = [await bot.mention("Explain the test.", *asker) for asker in askers]
    for thread in threads:
        await bot.shown(thread, "answer 1 ·")
    await bot.rest()
    for thread in threads:
        if prose.copies(_ANSWER, [post.text for post in slack.posts(thread)]) != 1:
            raise Broken(f"Thread {thread} does not hold its answer whole and once.")
    return max(at for thread in threads for at, _ in slack.frames[thread]) - began


async def _reset_rate_limits(bot: PreparedBot) -> None:
    """Restart the bot, which is quicker than waiting out the minute in which Slack counts edits."""
    await bot.installed.shut_down()
    bot.slack.forget_rate_limits()
    bot.model.respond = None
    await bot.start()
    await bot.warm_up()
    await bot.wait_for_spares()
