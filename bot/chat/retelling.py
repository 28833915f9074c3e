"""Posts an answer from the log: one that a crash held up, an adoption's or a racer's."""

from contextlib import suppress

from bot.agent import events
from bot.branches import files
from bot.chat.delivery import answered
from bot.chat.duties import Duty
from bot.chat.jobs import Job, Showing
from bot.chat.performing import Ask, run_of
from bot.chat.records import RunEnded
from bot.chat.thread import Thread
from bot.problem import Problem


def has_ended(ask: Ask) -> bool:
    return _ending(ask) is not None


async def show_run(thread: Thread, ask: Ask) -> bool:
    ending = _ending(ask)
    assert ending
    return await _show(thread, ask, ending)


async def show_answer(thread: Thread, duty: Duty[Showing]) -> bool:
    await _save(duty)  # first, so that its post has the size of the change
    answer = thread.branch.all_answers[duty.job.answer]
    ending = RunEnded(run=answer.run, outcome=answer.outcome, notes=duty.job.notes)
    return await _show(thread, duty, ending)


async def _show(thread: Thread, duty: Ask | Duty[Showing], ending: RunEnded) -> bool:
    """Returns False, since the stage settles the job once the posts have caught up."""
    branch = thread.branch
    with thread.stage.showing_end(duty, ending.run) as delivery:
        entry = branch.answer_to(ending.run)
        delivery.retell(branch, ending)
        if entry:
            delivery.render(answered(branch, entry))
        delivery.render(events.AgentEnd(outcome=ending.outcome))
        if entry:
            await _save(duty)
            delivery.render(answered(branch, entry))
    return False


async def _save(duty: Duty[Job]) -> None:
    with suppress(Problem):  # the next run, fork or undo tries again
        if duty.try_again():
            await files.save_answer(duty.branch)


def _ending(ask: Ask) -> RunEnded | None:
    run = run_of(ask)
    endings = ask.branch.own(RunEnded).values() if run else ()
    return next((each for each in endings if each.run == run), None)
