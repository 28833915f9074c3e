"""After a restart: takes up every job that was still owed."""

import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

import anyio

from bot.branches.branch import Branch
from bot.branches.records import Withdrawn
from bot.branches.running.corrections import edit_in_progress
from bot.chat.desk import Desk
from bot.chat.incoming import Act, Clicked, Commanded
from bot.chat.intake.admission import require_access
from bot.chat.intake.edits import origin_of, unfinished_messages
from bot.chat.intake.intake import Intake
from bot.chat.jobs.dispatch import Dispatch
from bot.chat.jobs.duties import Duty, unsettled
from bot.chat.jobs.jobs import Asking, Job, Obeying, Owed, Pushing, Racing, Settled, Shelling
from bot.chat.records import Stopping
from bot.chat.threads.asks import is_taken
from bot.chat.threads.lookup import Threads
from bot.chat.threads.thread import Thread
from bot.problem import Problem, explain
from bot.telemetry import about

log = logging.getLogger(__name__)

_NO_LONGER = "{name} may no longer ask for this here, so I have stopped it."
_WAIT_FOR_A_STOP = 5  # seconds
_WAIT_FOR_EDITS = 30  # seconds


@dataclass(frozen=True)
class Recovery:
    desk: Desk
    threads: Threads
    intake: Intake
    dispatch: Dispatch
    after_crash: bool

    async def take_up_all(self) -> None:
        """Returns once all are begun. A session that cannot be opened holds up no other."""
        services, prefix = self.desk.services, f"{self.desk.platform.name}:"
        for session, name in await services.store.index.holders(Owed, prefix, unless=Settled):
            with about(session=session):
                try:
                    self._take_up(Branch.of(services, await services.store.open(session), name))
                except Exception as error:
                    log.error("Unfinished work cannot be taken up. %s", explain(error))

    def _take_up(self, branch: Branch) -> None:
        desk, duties = self.desk, list[Duty[Job]]()
        for entry, owed in unsettled(branch).items():
            act, time = desk.on_behalf_of(owed.asker), branch.log.tree.entries[entry].time
            duties.append(
                Duty(branch, owed.name, owed.job, owed.asker, act, time, self.after_crash)
            )
        log.info("Taking up: %s.", ", ".join(duty.job.type for duty in duties))
        desk.services.meter.count("recoveries", len(duties), platform=desk.platform.name)
        if duties:
            desk.later(duties[0].act, partial(self._reread, branch))
        if duties and (thread := self.threads.of(branch)):
            thread.stage.caught_up = anyio.Event()
            desk.later(duties[0].act, partial(self._catch_up, thread))
        for duty in duties:
            if _is_forbidden(desk, duty):
                _call_off(desk, duty)
                if duty.work is None:  # or else it has a post, which it must still finish
                    continue
            self._begin(duty)

    def _begin(self, duty: Duty[Job]) -> None:
        desk, job, asker = self.desk, duty.job, duty.asker
        if isinstance(job, Obeying):
            self.intake.resume(_as_it_was(duty.act, job), duty)
            return
        self.dispatch.begin(duty)
        if isinstance(job, Asking | Shelling) and asker.post:
            desk.later(duty.act, partial(desk.outbox.receipt, asker.place, asker.post))

    async def _reread(self, branch: Branch) -> None:
        """Hold work back while its messages are read again. The sweep reads any that are left."""
        desk = self.desk
        with desk.shutdown.scope(), ExitStack() as holds:
            for place, post in unfinished_messages(branch):
                holds.enter_context(edit_in_progress(desk.services, origin_of(desk, place, post)))
            with anyio.move_on_after(_WAIT_FOR_EDITS), suppress(Exception):
                await self.intake.reread(branch)

    async def _catch_up(self, thread: Thread) -> None:
        """Work waits only so long for what was said meanwhile, but the reading goes on."""
        caught_up = thread.stage.caught_up

        async def read() -> None:
            with suppress(Exception):  # the sweep tries again, and reports it
                await self.intake.catch_up(thread.place)
            caught_up.set()

        async with anyio.create_task_group() as reading:
            reading.start_soon(read)
            with anyio.move_on_after(_WAIT_FOR_A_STOP):
                await caught_up.wait()
            caught_up.set()


def _is_forbidden(desk: Desk, duty: Duty[Job]) -> bool:
    """By the settings as they are now."""
    if not isinstance(duty.job, Asking | Shelling | Racing | Pushing):
        return False
    if is_taken(duty, duty.branch.pending):  # it has steered someone else's run, which goes on
        return False
    try:
        require_access(desk, duty.act, duty.branch)
    except Problem:
        return True
    return not (isinstance(duty.job, Asking) or desk.access.trusts(duty.asker.person))


def _call_off(desk: Desk, duty: Duty[Job]) -> None:
    branch, note = duty.branch, _NO_LONGER.format(name=duty.asker.person.name)
    with branch.log.together():
        if isinstance(duty.job, Asking):
            branch.record(Withdrawn(entry=duty.job.prompt))
        if work := duty.work:
            branch.record(Stopping(work=work, note=note))
        else:
            desk.report(duty, note)


def _as_it_was(act: Act, job: Obeying) -> Clicked | Commanded:
    if job.post is None:
        return Commanded(**vars(act), id=job.id, text=job.text)
    return Clicked(**vars(act), id=job.id, post=job.post, action=job.action)
