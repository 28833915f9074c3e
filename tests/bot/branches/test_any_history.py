"""Whatever happens to a thread, and however often it changes vendor, none refuses its history."""

import asyncio
import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from bot.agent.signal import CancelSignal
from bot.branches.adopt import adopt
from bot.branches.compaction import compact_between_runs
from bot.branches.history import fork, redo, undo
from bot.branches.records import AcceptedMessage
from bot.problem import Problem
from bot.providers.thinking import THINKING_LEVELS
from tests.bot.branches.vendors import ask, first_branch, is_summary, name_of
from tests.standins.model import APIS, Break, Call, Cut, CutCall, Fail, ModelStandin, Say, Think

WINDOW = 7000
MODELS = ("test-model", "other-model")  # only the first has a known window
TABLES = "".join(f'[models."{name_of(api)}"]\nwindow = {WINDOW}\n' for api in APIS)
MOMENTS = [
    "turn_start",
    "message_start",
    "thinking_delta",
    "message_delta",
    "message_end",
    "tool_execution_start",
    "tool_execution_end",
    "turn_end",
]


class World:
    def __init__(self, first, rng):
        self.branches, self.rng, self.outcomes = [first], rng, Counter()

    def reply(self, request):
        rng = self.rng
        if is_summary(request):
            return rng.choice([Say(Think("Hm."), "The notes.")] * 5 + [Fail(403), Say(" ")])
        opening = rng.choice(
            [[], [Think("Hm.")], [Think("")], [Think("Hm."), "Let me see."], [" "]]
        )
        tools = [
            Call("bash", command=f"seq {rng.choice([1, 300, 900])}"),
            Call("bash", command="true"),
            Call("read", path="missing"),
            Call("no.such tool"),
        ]
        calls = rng.choices(tools, k=rng.randint(1, 3))
        ordinary = [Say(*opening, *calls), Say(*opening, "An answer. " * rng.choice([1, 200]))]
        odd = [
            Say(*opening),
            Say(*opening, *calls, Think("Hm."), "And then", *calls),
            Say(*opening, *calls, CutCall("bash", command="touch cut-short")),
            Say(*opening, stop="length"),
            Say(*opening, "I would rather not.", stop="refusal"),
            Say(*opening, *calls, rng.choice([Cut(), Break(), Break("Out", "insufficient_quota")])),
            Fail(429, retry_after=0),
            Fail(rng.choice([401, 402, 404])),
        ]
        return rng.choice(ordinary if rng.random() < 0.75 else odd)

    async def prompt(self, branch, interrupt=None):
        moment, countdown = self.rng.choice(MOMENTS), self.rng.randint(1, 2)

        def react(run, event):
            nonlocal countdown
            if interrupt and event.type == moment and not (countdown := countdown - 1):
                asyncio.get_running_loop().call_soon(interrupt, run)

        emitted = await ask(branch, "Do something.", self.rng.choice(["alice", "bob"]), react)
        self.outcomes[emitted[-1].outcome] += 1
        for event in emitted:
            assert not (event.type == "error" and "unexpected" in event.message)
            assert not (event.type == "tool_execution_end" and "cut-short" in event.result.content)

    async def stop(self, branch):
        await self.prompt(branch, lambda run: run.stop())

    async def steer(self, branch):
        def speak(run):
            branch.accept(AcceptedMessage(speaker="carol", text="And another thing."))
            run.steer()

        await self.prompt(branch, speak)

    async def fork(self, branch):
        numbers = [0, *(answer.number for answer in branch.all_answers.values())]
        self.branches.append(await fork(branch, self.rng.choice(numbers)))

    async def undo(self, branch):
        with suppress(Problem):
            await undo(branch, self.rng.randrange(branch.next_number))
            if self.rng.random() < 0.3:
                await redo(branch)

    async def adopt(self, branch):
        with suppress(Problem):
            await adopt(branch, branch.latest_number)

    async def compact(self, branch):
        with suppress(Problem):
            await compact_between_runs(branch, CancelSignal())

    async def switch(self, branch):
        branch.use_model(name_of(self.rng.choice(APIS), self.rng.choice(MODELS)))
        branch.use_thinking(self.rng.choice(THINKING_LEVELS))
        await self.prompt(branch)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FORKBOT_SEEDS", 1))))
async def test_no_vendor_refuses_a_request_and_every_branch_can_go_on(tmp_path, seed):
    rng = random.Random(seed)
    async with (
        ModelStandin() as server,
        first_branch(tmp_path, server, rng.choice(APIS), TABLES) as first,
    ):
        world = World(first, rng)
        server.window, server.respond = WINDOW, world.reply
        server.models.update(MODELS)
        await world.prompt(first)
        steps = [world.prompt, world.stop, world.steer] * 2 + [world.switch] * 3
        steps += [world.fork, world.undo, world.compact]
        for step in rng.sample([*steps * 2, world.adopt], k=25):
            await step(rng.choice([first, world.branches[-1]]))
            assert server.refused == []

        server.respond = lambda request: Say(Think("Hm."), "Fine.")
        for api in APIS:
            branch = rng.choice(world.branches)
            branch.use_model(name_of(api))
            server.script(Say(Think("Hm."), Call("bash", command="seq 200")))
            assert (await ask(branch, "Still there?"))[-1].outcome == "finished"
            await compact_between_runs(branch, CancelSignal())
            assert (await ask(branch, "And now?"))[-1].outcome == "finished"
    assert server.refused == []
    assert world.outcomes["finished"]
    assert not list(tmp_path.rglob("cut-short"))
