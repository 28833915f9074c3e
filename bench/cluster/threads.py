"""Times what a person waits for in a thread, with pods and on one machine in turns."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from itertools import count, product
from statistics import median
from time import perf_counter, time

import anyio
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bench import usage
from bench.bots import Broken
from bench.cluster.bots import LocalBot, PodBot, settings
from bench.figures import Compared, Report, spread
from bench.forks import Trial
from bench.project import (
    DESCRIPTION,
    INSTALL,
    READ_PACKAGES,
    Command,
    PreparedBot,
    Runs,
    open_project,
)
from tests.cluster.cluster import Cluster
from tests.standins.model import Call, Request, Say

_ROUNDS, _CALLS, _DOWNLOAD_MB = 3, 101, 200
_DOWNLOAD = (
    'python3 -c \'import urllib.request as u; reply = u.urlopen("http://localhost:{}/"); '
    "print(sum(map(len, iter(lambda: reply.read(1 << 20), bytes()))))'"
)

_NEW, _COLD, _FORK = "new thread, warm pod", "new thread, cold pod", "fork after a small change"
_CALL, _SAVED = "tool call", "last word to checkpoint"
_RATE, _PROXY_CPU = "download through the proxy", "the bot's process, in CPU for each GB of that"
_COLD_CPU, _COLD_OWN_CPU = "the bot with its children", "the bot's process alone"


async def threads() -> Report:
    with Cluster() as cluster:
        async with open_project() as arena, _serving_download() as port:
            repo = f'setup = "{INSTALL}"\nallow_hosts = ["localhost:{port}"]'
            local = await arena.add(LocalBot)
            local.configure(settings(repo, local.spares))
            warm, cold = await arena.add(PodBot, "warm"), await arena.add(PodBot, "cold")
            warm.join(cluster, repo, warm_pods=1)
            cold.join(cluster, repo, warm_pods=0)
            here, there = await Samples.begin(local), await Samples.begin(warm)
            for _ in range(_ROUNDS):
                for samples in here, there:
                    await samples.take_round(port)
            await _tool_calls([here, there])
            without_warm_pod = await Samples.begin(cold)
            await without_warm_pod.cold_thread()
    return _report(there.values | without_warm_pod.values, here.values)


class Samples:
    """Takes the samples of one bot. All but the new threads are from one thread, the parent."""

    def __init__(self, bot: PreparedBot, parent: str) -> None:
        self.values: dict[str, list[float]] = defaultdict(list)
        """In milliseconds, except for the download's rate."""
        self.bot, self.parent, self._trial = bot, parent, Trial(bot, parent)

    @classmethod
    async def begin(cls, bot: PreparedBot) -> "Samples":
        """Start the bot, and have a first thread wait for `setup`."""
        await bot.start()
        samples = cls(bot, await bot.run(READ_PACKAGES))
        await bot.wait_for_spares()
        return samples

    async def take_round(self, port: int) -> None:
        """It ends with the bot at rest, so that the other mode's round has the machine alone."""
        await self._download(port)
        await self._checkpoint()
        await self._trial.fork(_FORK, Command("true"))
        await self._trial.new_thread(_NEW, READ_PACKAGES)
        self._keep(_FORK, _NEW)
        await self.bot.wait_for_spares()

    async def cold_thread(self) -> None:
        bot = self.bot
        own, whole = usage.own_seconds(bot.pid), bot.cpu_seconds()
        await self._trial.new_thread(_COLD, READ_PACKAGES)
        self._keep(_COLD)
        self.values[_COLD_OWN_CPU].append((usage.own_seconds(bot.pid) - own) * 1000)
        self.values[_COLD_CPU].append((bot.cpu_seconds() - whole) * 1000)

    def _keep(self, *figures: str) -> None:
        for figure in figures:
            self.values[figure].append(self._trial.seconds[figure][-1] * 1000)

    async def _download(self, port: int) -> None:
        bot = self.bot
        runs = Runs(bot, Command(_DOWNLOAD.format(port), str(_DOWNLOAD_MB * 10**6)))
        used = usage.own_seconds(bot.pid)
        await bot.reply(self.parent, "Go on.")
        seconds = await runs.first_results() - bot.model.asked_at[-2]
        used = usage.own_seconds(bot.pid) - used
        await runs.finish()
        self.values[_RATE].append(_DOWNLOAD_MB / seconds)
        self.values[_PROXY_CPU].append(used * 1000 * 1000 / _DOWNLOAD_MB)

    async def _checkpoint(self) -> None:
        """Time it from the request that the model answers with one word, to the log's entry."""
        bot = self.bot
        await self._trial.change()
        last_word = time() - (perf_counter() - bot.model.asked_at[-1])
        entries = bot.installed.recorded("checkpoint")
        saved = max(datetime.fromisoformat(entry["time"]).timestamp() for entry in entries)
        self.values[_SAVED].append((saved - last_word) * 1000)


async def _tool_calls(modes: list[Samples]) -> None:
    """Time a call of `echo` in each mode in turn, from the model's reply to its next request."""
    prompts = {f"Count, in mode {number}.": mode for number, mode in enumerate(modes)}
    waiting = {mode: asyncio.Queue[tuple[float, Request, asyncio.Event]]() for mode in modes}
    calls = {mode: count(1) for mode in modes}

    def respond(request: Request) -> Say:
        [mode] = (mode for prompt, mode in prompts.items() if prompt in request.prompts[-1])
        if (number := next(calls[mode])) > _CALLS + 1:
            return Say("Finished.")
        waiting[mode].put_nowait((perf_counter(), request, released := asyncio.Event()))
        return Say(released, Call("bash", command=f"echo {number}"))

    async def next_request(mode: Samples) -> tuple[float, Request, asyncio.Event]:
        with anyio.move_on_after(mode.bot.patience):
            return await waiting[mode].get()
        raise Broken(f"Waited in vain for a tool result.\n{mode.bot.installed.log[-2000:]}")

    modes[0].bot.model.respond, held = respond, {}
    for prompt, mode in prompts.items():
        await mode.bot.reply(mode.parent, prompt)
        *_, held[mode] = await next_request(mode)
    for number, mode in product(range(1, _CALLS + 1), modes):
        began = perf_counter()
        held[mode].set()
        ended, request, held[mode] = await next_request(mode)
        Command(f"echo {number}", str(number)).check(request.results[-1])
        mode.values[_CALL].append((ended - began) * 1000)
    for mode in modes:
        held[mode].set()
        await mode.bot.rest()


@asynccontextmanager
async def _serving_download() -> AsyncIterator[int]:
    """Yield the loopback port of a server that answers each request with the whole download."""

    async def send(request: web.BaseRequest) -> web.StreamResponse:
        response, megabyte = web.StreamResponse(), bytes(10**6)
        response.content_length = _DOWNLOAD_MB * len(megabyte)
        await response.prepare(request)
        for _ in range(_DOWNLOAD_MB):
            await response.write(megabyte)
        return response

    async with RawTestServer(send) as server:
        yield server.port


def _report(pods: dict[str, list[float]], local: dict[str, list[float]]) -> Report:
    def compared(
        name: str, times: float | None = None, *, above: float = 0, against: str = ""
    ) -> Compared:
        ours, floor = median(pods[name]), median(local[against or name])
        return Compared(name, ours, floor, _unit(name), times, above, "local")

    return [
        compared(_NEW, 2),
        compared(_COLD, against=_NEW),
        compared(_CALL, 1, above=5),
        *map(compared, (_FORK, _SAVED, _RATE, _PROXY_CPU)),
        "CPU for the cold thread: "
        + ", ".join(f"{pods[name][0]:,.0f} ms in {name}" for name in (_COLD_CPU, _COLD_OWN_CPU)),
        DESCRIPTION,
        f"medians of {_ROUNDS}, and of {_CALLS} tool calls; the cold pod is timed once",
        *(
            f"  {name}: {spread(pods[name], _unit(name))}, local {spread(values, _unit(name))}"
            for name, values in local.items()
        ),
    ]


def _unit(figure: str) -> str:
    return " MB/s" if figure == _RATE else " ms"
