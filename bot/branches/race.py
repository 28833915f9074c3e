"""Races: one prompt is run several times at once, each time on a fork of its own."""

from collections.abc import Sequence

import anyio

from bot.agent.events import Listener
from bot.branches import files
from bot.branches.agent_run import AgentRun
from bot.branches.branch import Branch
from bot.branches.compaction import copy_summary_to_fork
from bot.branches.history import fork_at, saved_point
from bot.branches.pending import has_prompt
from bot.branches.records import AcceptedMessage, RunStarted
from bot.branches.run import Resumption, StopSignal
from bot.branches.session_start import start_session
from bot.problem import Problem

_DECISION_SECONDS = 600  # that a racer waits for a person to decide on a host


def check_racer_count(number: int, most: int) -> None:
    """Raise a `Problem` if a race would have too few or too many racers."""
    if not 2 <= number <= most:
        span = f"from 2 to {most}" if most > 2 else "2"
        raise Problem(f"A race takes {span} racers, and that is {number}.")


async def race_fork_point(parent: Branch) -> str:
    """Return the entry that the racers fork from, starting the session if need be."""
    await files.check_sandbox(parent)
    if not parent.base:
        await start_session(parent)
    return await saved_point(parent, parent.latest_number)


def fork_racers(
    parent: Branch, point: str, models: Sequence[str], prompt: AcceptedMessage
) -> list[Branch]:
    """Fork a branch for each model, and give it the prompt and the parent's pending background."""
    branches = [fork_at(parent, parent.latest_number, point) for _ in models]
    for branch, model in zip(branches, models, strict=True):
        copy_summary_to_fork(parent, branch)
        branch.use_model(model)
        for key, said in parent.pending.items():
            is_for_racers = said.background or said.corrects is not None
            if is_for_racers and key not in parent.discussion:  # that goes along by itself
                branch.accept(said)
        branch.accept(prompt)
    return branches


class Racer:
    """One model's part in a race. It goes on from wherever its branch's log has got to."""

    def __init__(
        self, branch: Branch, stop: StopSignal, payer: str | None, *, after_crash: bool = False
    ) -> None:
        self.branch = branch
        self.model = branch.model or ""
        self.awaited_hosts: set[str] = set()
        """The hosts that it has asked to reach, and that nobody has decided on."""
        self._payer = payer
        self._decided = anyio.Event()
        self._signal = StopSignal(stop)
        earlier = next(reversed(branch.own(RunStarted)), None)
        resumes = Resumption(earlier, after_crash) if earlier else None
        self.run = AgentRun(branch, self._signal, payer=payer, resumes=resumes)

    def stop(self) -> None:
        """Stop this racer alone."""
        self._signal.cancel()

    def apply_host_decision(self, hosts: Sequence[str], decision: AcceptedMessage) -> None:
        """Pass a person's decision on to the model, if this racer was waiting for it."""
        if not self.awaited_hosts.isdisjoint(hosts):
            self.awaited_hosts.difference_update(hosts)
            self.branch.accept(decision)
            files.workspace_of(self.branch).hosts_allowed(() if decision.background else hosts)
            self.run.steer()
            self._decided.set()

    async def execute(self, listener: Listener) -> None:
        """Run and save the files, and do so again if a decision on a host lets it go on."""
        async with self.branch.busy:
            try:
                while True:
                    outcome = await self.run.execute(listener)
                    await self.run.save_files()
                    if outcome != "finished" or not await self._may_go_on():
                        break
                    self.run = AgentRun(self.branch, self._signal, payer=self._payer)
            finally:
                self.awaited_hosts.clear()
                await files.close(self.branch)

    async def _may_go_on(self) -> bool:
        """Return whether another run is due. If it lacked a host, wait a while for a decision."""
        with self._signal.scope(), anyio.move_on_after(_DECISION_SECONDS):
            while self.awaited_hosts and not has_prompt(self.branch.pending):
                self._decided = anyio.Event()
                await self._decided.wait()
        self.awaited_hosts.clear()
        return has_prompt(self.branch.pending) and not self._signal.cancelled
