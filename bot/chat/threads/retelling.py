"""Posts an answer from the log: one that a crash held up, an adoption's or a racer's."""

from contextlib import suppress

from bot.branches.sandbox import files
from bot.chat.jobs.duties import Duty
from bot.chat.jobs.jobs import Job, Showing
from bot.chat.records import RunEnded
from bot.chat.threads.asks import Ask
from bot.chat.threads.thread import Thread
from bot.problem import Problem


def ending_of(ask: Ask) -> RunEnded | None:
    """If its run had ended before the restart."""
    run = ask.earlier_run
    endings = ask.branch.own(RunEnded).values() if run else ()
    return next((each for each in endings if each.run == run), None)


async def show_run(thread: Thread, duty: Duty[Job], ending: RunEnded) -> None:
    with thread.stage.run_posts(duty, ending.run) as delivery:
        delivery.retell_to_the_end(ending)
        if thread.branch.answer_to(ending.run):
            await _save(thread, duty)
            delivery.show_answer()


async def show_answer(thread: Thread, duty: Duty[Showing]) -> None:
    await _save(thread, duty)  # first, so that its post has the size of the change
    answer = thread.branch.all_answers[duty.job.answer]
    ending = RunEnded(run=answer.run, outcome=answer.outcome, notes=duty.job.notes)
    await show_run(thread, duty, ending)


async def _save(thread: Thread, duty: Duty[Job]) -> None:
    thread.stage.watcher = thread.stage.watcher or duty.act  # saving may find that files were lost
    with suppress(Problem):  # the next run, fork or undo tries again
        if duty.try_again():
            await files.save_answer(duty.branch)
