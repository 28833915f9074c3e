"""Times 200 threads at once, against the least time that the rate limits allow."""

import itertools
from collections import Counter
from contextlib import suppress
from time import perf_counter, process_time

from bench import prose, usage
from bench.bots import SMALL, Broken, Forkbot, open_arena
from bench.figures import Bounded, Compared, Report
from bench.stamped import Pause, Slack, streamed
from tests.standins.model import Call, Request, Say
from tests.standins.slack.rates import BURST, PER_MINUTE, Rates

_THREADS, _CHANNELS, _PEOPLE = 200, 20, 25
_ANSWER = prose.answer(600)
_PATIENCE = 420  # seconds


async def crowd() -> Report:
    async with open_arena(SMALL) as arena:
        bot, arena.model.respond = await arena.add(Forkbot), _respond
        slack = bot.slack
        await bot.start()
        await bot.shown(await bot.mention("Warm up."), "Finished")
        await bot.rest()
        bot.model.requests.clear()
        own, childrens = usage.own_seconds(bot.pid), usage.childrens_seconds(bot.pid)
        slack.calls.clear()
        began, standins = perf_counter(), process_time()
        threads = await _ask(bot)
        with suppress(Broken):  # what is missing by then is counted below
            await bot.until(
                lambda: all(slack.shown_at(t, "Finished") for t in threads) and not slack.working(),
                "the answers",
                within=_PATIENCE,
                every=0.5,
            )
        tidy, standins = perf_counter() - began, process_time() - standins
        await bot.quiet()
        last = max(slack.shown_at(thread, "Finished") or perf_counter() for thread in threads)
        own, childrens = (
            usage.own_seconds(bot.pid) - own,
            usage.childrens_seconds(bot.pid) - childrens,
        )
        results = [result for request in bot.model.requests for result in request.results]
        return [
            *_exactness(slack, threads, results),
            *_timeliness(last - began),
            f"the last post stopped saying that it was working after {tidy:.0f} s",
            Bounded("429s", 100 * slack.rate_limited / slack.calls.total(), 1, "%", strictly=True),
            ", ".join(f"{count} {method}" for method, count in slack.calls.most_common()),
            Bounded("peak memory", usage.megabytes(bot.pid, peak=True), 300, " MB", strictly=True),
            f"CPU: {own:.1f} s in the bot's process, {childrens:.1f} s in its children, "
            f"{standins:.1f} s in the benchmark and its stand-ins",
            f"{_PEOPLE} people, {_CHANNELS} channels, a repository of {SMALL} files",
        ]


def _least_seconds(*methods: str) -> float:
    """Return the least time in which the limits allow each thread one call of each method."""
    rates, made = Rates(), Counter[int]()
    for now in itertools.count(step=0.25):
        for thread in range(_THREADS):
            for method in methods[made[thread] :]:
                if rates.admit(method, thread % _CHANNELS, now):
                    break
                made[thread] += 1
        if made.total() == _THREADS * len(methods):
            break
    return now


async def _ask(bot: Forkbot) -> list[str]:
    people = [bot.slack.add_user(f"Person{number}") for number in range(_PEOPLE)]
    channels = [bot.slack.add_channel() for _ in range(_CHANNELS)]
    return [
        await bot.mention("Fix the test.", people[number % _PEOPLE], channels[number % _CHANNELS])
        for number in range(_THREADS)
    ]


def _respond(request: Request) -> Say:
    if request.results:
        return streamed(_ANSWER, after=Pause(0.5), per_second=800)
    return Say(Pause(0.5), Call("bash", command="echo once >> notes; cat notes"))


def _exactness(slack: Slack, threads: list[str], results: list[str]) -> Report:
    copies = [prose.copies(_ANSWER, [post.text for post in slack.posts(t)]) for t in threads]
    ran_once = sum(result.strip() == "once" for result in results)
    return [
        Bounded(f"of {_THREADS} answers, lost", copies.count(0), 0),
        Bounded("doubled", sum(count > 1 for count in copies), 0),
        Bounded("commands not run just once", max(_THREADS, len(results)) - ran_once, 0),
        Bounded("posts left working", slack.working(), 0),
    ]


def _timeliness(seconds: float) -> Report:
    least, with_edits = (
        _least_seconds("chat.postMessage"),
        _least_seconds("chat.postMessage", "chat.update"),
    )
    return [
        Compared("all delivered, against one post a thread", seconds, least, " s", 3, 0, "least"),
        f"a post and a final edit for each thread would take at least {with_edits:.0f} s",
        f"the least times assume that only the limits take time: {BURST} posts at once and then "
        f"1 a second in a channel, and {PER_MINUTE['chat.update']} edits a minute in all",
    ]
