"""After a restart: takes up every job that was still owed."""

import logging
from functools import partial

from bot.branches.branch import Branch
from bot.chat.admission import check
from bot.chat.desk import Desk
from bot.chat.duties import Duty, unsettled
from bot.chat.incoming import Act, Clicked, Commanded
from bot.chat.intake import Intake
from bot.chat.jobs import Asking, Job, Obeying, Owed, Pushing, Racing, Settled, Shelling
from bot.chat.threads import Threads
from bot.problem import Problem, explain
from bot.telemetry import about

log = logging.getLogger(__name__)

_NO_LONGER = "I have stopped this: whoever asked for it may no longer use forkbot here."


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
    for duty in duties:
        desk.duties.begin(duty)
        if isinstance(duty.job, Obeying):
            intake.resume(_as_it_was(duty.act, duty.job), duty)
        elif isinstance(duty.job, Asking | Shelling) and duty.asker.post:
            desk.later(duty.act, partial(desk.outbox.receipt, duty.asker.place, duty.asker.post))
    working = (d for d in duties if isinstance(d.job, Asking | Shelling | Racing | Pushing))
    if thread := threads.of(branch):
        try:
            for duty in working:
                check(desk, duty.act, thread)
        except Problem:
            thread.stop(_NO_LONGER)


def _as_it_was(act: Act, job: Obeying) -> Clicked | Commanded:
    if job.post is None:
        return Commanded(**vars(act), id=job.id, text=job.text)
    return Clicked(**vars(act), id=job.id, post=job.post, action=job.action)
