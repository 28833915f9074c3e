"""The bot's own time for a turn: in a session of 2,000 turns, against one of 20."""

import time
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import anyio
import httpx

from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from bench.figures import Bounded, Report
from bench.instant import TURNS_A_RUN, WINDOW, InstantChat, InstantModel
from bench.repository import generate
from bot.chat.access import Access
from bot.chat.events import MessageEvent, Person, Place
from bot.chat.server import Shutdown, serve
from bot.forge.forges import Forges
from bot.render.page import Page
from bot.sessions.entries import new_id

_LONG, _SHORT, _ROUNDS = 2000, 20, 15
_COMPARED = 2  # a short session's last runs, whose context is about as large as the long one's
_SETTINGS = f"""
data_dir = "data"
model = "local/instant"
providers.local.base_url = "http://model.example.com/v1"
models."local/instant" = {{ window = {WINDOW}, input_price = 1, output_price = 1 }}
repos.source.url = "source.git"
"""


@dataclass(frozen=True)
class Lap:
    """One run. Its times are in milliseconds for a turn."""

    tokens: float
    to_text: float
    to_checkpoint: float


class Talk:
    def __init__(self, chat: InstantChat, model: InstantModel) -> None:
        self._chat, self._model = chat, model
        self._place = Place("channel", new_id())

    async def run(self) -> Lap:
        person = Person("alice", "alice", member=True)
        said = MessageEvent(
            place=self._place,
            author=person,
            post=new_id(),
            text="Go on.",
            to_bot=True,
            reply_ephemeral=_fail,
        )
        began, moments = time.perf_counter(), []
        await self._chat.receive(said)
        async for page in self._chat.shown:
            if "⚠️" in page.text:
                await _fail(page)
            if page.footer:
                moments.append((time.perf_counter() - began) * 1000 / TURNS_A_RUN)
            if any(button.label == "Diff" for button in page.buttons):
                break
        return Lap(mean(self._model.sizes[-TURNS_A_RUN:]), moments[0], moments[-1])

    async def run_for(self, turns: int) -> list[Lap]:
        return [await self.run() for _ in range(turns // TURNS_A_RUN)]


async def _fail(page: Page) -> None:
    raise SystemExit(f"The session broke: {page.text}")


async def _compare(chat: InstantChat, model: InstantModel) -> tuple[list[Lap], list[Lap]]:
    """The two take turns, so both meet the same load."""
    old = Talk(chat, model)
    await old.run_for(_LONG)
    print(
        f"{_LONG:,} turns on a window of {WINDOW:,} tokens took {model.summaries} summary requests"
    )
    short, long = [], []
    for _ in range(_ROUNDS):
        short += (await Talk(chat, model).run_for(_SHORT))[-_COMPARED:]
        long += await old.run_for(_SHORT)
    return short, long


async def targets() -> Report:
    chat, model, stop = InstantChat(), InstantModel(), Shutdown()
    with TemporaryDirectory(prefix="forkbot-bench-") as folder:
        generate(Path(folder, "source.git"), 100)
        Path(folder, "forkbot.toml").write_text(_SETTINGS)
        setup = load(Path(folder, "forkbot.toml"))
        settings, client = setup.settings, httpx.AsyncClient(transport=httpx.MockTransport(model))
        async with open_branches(setup, client) as branches, anyio.create_task_group() as tasks:
            forges = Forges(settings.forges, {}, client)
            tasks.start_soon(serve, chat, Access(), branches, forges, stop)
            await anyio.wait_all_tasks_blocked()
            short, long = map(_averaged, await _compare(chat, model))
            stop.quit()
    for turns, lap in ((_SHORT, short), (_LONG, long)):
        times = f"{lap.to_text:.1f} ms a turn, {lap.to_checkpoint:.1f} ms with the checkpoint"
        print(f"  at {turns:5,} turns, {lap.tokens:,.0f} tokens: {times}")
    return [
        Bounded("turn, long session to short", long.to_text / short.to_text, 2),
        Bounded("the same, with the checkpoint", long.to_checkpoint / short.to_checkpoint, 2),
    ]


def _averaged(laps: list[Lap]) -> Lap:
    """The mean, so that the runs with a compaction count."""
    columns = zip(*map(astuple, laps), strict=True)
    return Lap(*map(mean, columns))
