"""Measures what the bot itself spends on each active session, with pods and on one machine."""

from collections import Counter
from dataclasses import dataclass

import anyio

from bench import prose, usage
from bench.bots import Broken
from bench.cluster.bots import LocalBot, PodBot, settings
from bench.figures import Compared, Report
from bench.project import TRACKED, PreparedBot, open_project
from bench.repository import path_of
from bench.stamped import Pause, streamed
from tests.cluster.cluster import Cluster
from tests.standins.model import Call, Request, Say

_SESSIONS, _CALLS, _RESULT_BYTES, _IDLE_SECONDS = 16, 20, 2000, 8
_INSTALLED, _INSTALLED_MB = 600, 5
_REPO = f'setup = "python3 install.py {_INSTALLED} {_INSTALLED_MB * 10**6}"'
_ANSWER = prose.answer(1000)
_OPEN, _WORK = "Look around.", "Fix the test."
_COMMAND = "echo changed >> {}; cat node_modules/package0/*.js install.py | head -c {}"


@dataclass(frozen=True)
class Used:
    """What a bot has used so far, or holds now."""

    own_ms: float
    childrens_ms: float
    megabytes: float
    files: float

    @classmethod
    def by(cls, bot: PreparedBot) -> "Used":
        cpu = (1000 * read(bot.pid) for read in (usage.own_seconds, usage.childrens_seconds))
        return cls(*cpu, usage.megabytes(bot.pid), usage.open_files(bot.pid))

    def each_since(self, earlier: "Used") -> "Used":
        """Return one session's share of the growth."""
        pairs = zip(vars(self).values(), vars(earlier).values(), strict=True)
        return Used(*((now - then) / _SESSIONS for now, then in pairs))


@dataclass(frozen=True)
class Costs:
    idle_megabytes: float
    """Before any thread."""
    base_megabytes: float
    """After one session has done the work."""
    opening: Used
    answer: Used
    waiting: Used
    both: Used
    """The opening and the answer."""
    childrens_peak_megabytes: float


async def sessions() -> Report:
    with Cluster() as cluster:
        async with open_project() as arena:
            local, pods = await arena.add(LocalBot), await arena.add(PodBot)
            local.configure(settings(_REPO, spares=0))
            pods.join(cluster, _REPO, warm_pods=0)
            return _report(await _measure(pods), await _measure(local))


async def _measure(bot: PreparedBot) -> Costs:
    _, idle_megabytes = await bot.start_and_idle()
    await bot.start()
    await _answer(bot, await _open(bot, 1))
    base = Used.by(bot)
    threads = await _open(bot, _SESSIONS)
    opened = Used.by(bot)
    childrens_peak = await _answer(bot, threads)
    answered = Used.by(bot)
    await anyio.sleep(_IDLE_SECONDS)
    waited = Used.by(bot)
    await bot.installed.shut_down()
    return Costs(
        idle_megabytes,
        base.megabytes,
        opening=opened.each_since(base),
        answer=answered.each_since(opened),
        waiting=waited.each_since(answered),
        both=answered.each_since(base),
        childrens_peak_megabytes=childrens_peak,
    )


async def _open(bot: PreparedBot, count: int) -> list[tuple[str, str]]:
    """Start so many threads, each with one tool call. Return each thread with its person."""
    _script(bot, calls=1)
    askers = bot.slack.add_askers(count)
    threads = [(await bot.mention(_OPEN, user, channel), user) for user, channel in askers]
    for thread, _ in threads:
        await bot.shown(thread, "answer 1 ·")
    await bot.rest()
    return threads


async def _answer(bot: PreparedBot, threads: list[tuple[str, str]]) -> float:
    """Have all the threads work at once. Return the most memory that the bot's children held."""
    results, peak = _script(bot, calls=_CALLS), 0.0
    for thread, user in threads:
        await bot.slack.say(user, _WORK, thread=thread)

    def is_saved() -> bool:
        nonlocal peak
        peak = max(peak, usage.childrens_megabytes(bot.pid))
        return results.total() == len(threads) * _CALLS and not bot.installed.unfinished_jobs()

    await bot.until(is_saved, "the answers", every=0.2)
    await bot.rest()
    if set(results) != {_RESULT_BYTES}:
        raise Broken(f"The commands printed so many bytes, so often: {dict(results)}.")
    return peak


def _script(bot: PreparedBot, calls: int) -> Counter[int]:
    """Have the model make so many calls for a prompt. Count their results by their lengths."""
    lengths = Counter[int]()

    def respond(request: Request) -> Say:
        made = len(request.results) - (_WORK in request.prompts[-1])
        if made:
            lengths[len(request.results[-1])] += 1
        if made == calls:
            return streamed(_ANSWER, after=Pause(0.5), per_second=800)
        command = _COMMAND.format(path_of(made), _RESULT_BYTES)
        return Say(Pause(0.5), Call("bash", command=command))

    bot.model.respond = respond
    return lengths


def _report(pods: Costs, local: Costs) -> Report:
    def compared(name: str, ours: float, floor: float, unit: str) -> Compared:
        return Compared(name, ours, floor, unit, None, floor_name="local")

    report: Report = [
        compared("idle memory", pods.idle_megabytes, local.idle_megabytes, " MB"),
        compared("memory after one session", pods.base_megabytes, local.base_megabytes, " MB"),
        compared("memory for each further one", pods.both.megabytes, local.both.megabytes, " MB"),
        compared("open files for each", pods.both.files, local.both.files, ""),
    ]
    for work, ours, floor in (
        ("to open a session", pods.opening, local.opening),
        (f"for an answer of {_CALLS} tool calls", pods.answer, local.answer),
    ):
        report += [
            compared(f"CPU {work}, in the bot's process", ours.own_ms, floor.own_ms, " ms"),
            compared(f"CPU {work}, in its children", ours.childrens_ms, floor.childrens_ms, " ms"),
        ]
    waiting = (pods.waiting.own_ms + pods.waiting.childrens_ms) / _IDLE_SECONDS
    return [
        *report,
        f"with pods, a session that waits takes {waiting:.2f} ms of CPU a second, and the children "
        f"held at most {pods.childrens_peak_megabytes:.0f} MB during the answers",
        f"{_SESSIONS} sessions at once; {TRACKED:,} tracked files, and {_INSTALLED} installed "
        f"with {_INSTALLED_MB} MB",
    ]
