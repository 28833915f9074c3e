"""After a restart: takes up every job that was still owed."""

import logging
from contextlib import suppress
from functools import partial

import anyio

from bot.branches.branch import Branch
from bot.branches.records import Withdrawn
from bot.chat.admission import check
from bot.chat.desk import Desk
from bot.chat.duties import Duty, unsettled
from bot.chat.incoming import Act, Clicked, Commanded
from bot.chat.intake import Intake
from bot.chat.jobs import Asking, Job, Obeying, Owed, Pushing, Racing, Settled, Shelling
from bot.chat.performing import run_of
from bot.chat.records import Stopping
from bot.chat.thread import Thread
from bot.chat.threads import Threads
from bot.problem import Problem, explain
from bot.telemetry import about

log = logging.getLogger(__name__)

_NO_LONGER = "{name} may no longer ask for this here, so I have stopped it."
_WAIT_FOR_A_STOP = 5  # seconds


async def recover(desk: Desk, threads: Threads, intake: Intake) -> None:
    """Returns once all are begun. A session that cannot be opened holds up no other."""
    services, prefix = desk.services, f"{desk.platform.name}:"
    for session, name in await services.store.index.holders(Owed, prefix, unless=Settled):
        with about(session=session):
            try:
                branch = Branch.of(services, await services.store.open(session), name)
                _take_up(desk, threads, intake, branch)
            except Exception as error:
                log.error("Unfinished work cannot be taken up. %s", explain(error))


def _take_up(desk: Desk, threads: Threads, intake: Intake, branch: Branch) -> None:
    duties: list[Duty[Job]] = []
    for entry, owed in unsettled(branch).items():
        act, time = desk.absent(owed.asker), branch.log.tree.entries[entry].time
        duties.append(Duty(branch, owed.name, owed.job, owed.asker, act, tried=time))
    log.info("Taking up: %s.", ", ".join(duty.job.type for duty in duties))
    desk.services.meter.count("recoveries", len(duties), platform=desk.platform.name)
    if duties and (thread := threads.of(branch)):
        thread.stage.caught_up = anyio.Event()
        desk.later(duties[0].act, partial(_catch_up, thread, intake))
        desk.later(duties[0].act, partial(_lose_patience, thread))
    for duty in duties:
        if _is_forbidden(desk, duty) and _call_off(desk, duty):
            continue
        desk.duties.begin(duty)
        if isinstance(duty.job, Obeying):
            intake.resume(_as_it_was(duty.act, duty.job), duty)
        elif isinstance(duty.job, Asking | Shelling) and duty.asker.post:
            desk.later(duty.act, partial(desk.outbox.receipt, duty.asker.place, duty.asker.post))


async def _catch_up(thread: Thread, intake: Intake) -> None:
    with suppress(Exception):  # the sweep tries again, and reports it
        await intake.catch_up(thread.place)
    thread.stage.caught_up.set()


async def _lose_patience(thread: Thread) -> None:
    with anyio.move_on_after(_WAIT_FOR_A_STOP):
        await thread.stage.caught_up.wait()
    thread.stage.caught_up.set()


def _is_forbidden(desk: Desk, duty: Duty[Job]) -> bool:
    """By the settings as they are now."""
    if not isinstance(duty.job, Asking | Shelling | Racing | Pushing):
        return False
    is_taken = isinstance(duty.job, Asking) and duty.job.prompt not in duty.branch.pending
    if is_taken and not run_of(duty):  # it has steered someone else's run, which goes on
        return False
    try:
        check(desk, duty.act, duty.branch)
    except Problem:
        return True
    return not (isinstance(duty.job, Asking) or desk.access.trusts(duty.asker.person))


def _call_off(desk: Desk, duty: Duty[Job]) -> bool:
    """Returns whether that is the end of it. A job that has a post must still finish that."""
    branch, note = duty.branch, _NO_LONGER.format(name=duty.asker.person.name)
    work = duty.id if isinstance(duty.job, Racing | Pushing) else run_of(duty)
    with desk.duties.together(branch):
        if isinstance(duty.job, Asking):
            branch.record(Withdrawn(entry=duty.job.prompt))
        if work:
            branch.record(Stopping(work=work, note=note))
        else:
            desk.report(duty, note)
    return work is None


def _as_it_was(act: Act, job: Obeying) -> Clicked | Commanded:
    if job.post is None:
        return Commanded(**vars(act), id=job.id, text=job.text)
    return Clicked(**vars(act), id=job.id, post=job.post, action=job.action)
