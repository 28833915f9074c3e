"""The order in which a thread's prompts get their turns, and when those that need none end."""

import anyio
import pytest

from bot.branches.records import AcceptedMessage, MessageWithdrawn
from bot.chat.job_records import OpenThread, PushCommits, RunPrompt, RunShell
from bot.chat.jobs import Done, Handler, unfinished_jobs
from bot.chat.run_queue import RunQueue


@pytest.fixture
def queue(server, branch):
    return RunQueue(branch, server.jobs)


@pytest.fixture
def ask(server, branch, schedule):
    def enqueue_prompt(text):
        entry = branch.accept(AcceptedMessage(speaker="nightly", text=text))
        server.jobs.enqueue(branch, schedule, RunPrompt(prompt=entry))
        return entry

    return enqueue_prompt


async def nothing_to_wait_for():
    pass


async def test_a_push_that_follows_from_a_run_gets_the_files_before_the_next_prompt(
    slack, server, branch, schedule, queue, ask
):
    order = []

    async def run(job):
        async with queue.turn(job, nothing_to_wait_for):
            order.append(job.spec.prompt)
            if job.spec.prompt == fix:
                await anyio.wait_all_tasks_blocked()
                server.jobs.end_work(job)
                server.jobs.enqueue(branch, schedule, PushCommits())
                await anyio.wait_all_tasks_blocked()  # a real run saves its files here
        return Done()

    async def push(job):
        async with branch.busy:
            order.append("push")
        return Done()

    server.jobs.register({RunPrompt: Handler(run), PushCommits: Handler(push)})
    fix, later = ask("Fix the check."), ask("Now rename it.")
    await slack.until(lambda: not unfinished_jobs(branch), timeout=120)
    assert order == [fix, "push", later]


async def test_a_prompt_that_needs_no_run_ends_with_the_turn_and_not_after_the_jobs_ahead(
    server, branch, schedule, queue, ask
):
    command_began = anyio.Event()

    async def run(job):
        async with queue.turn(job, nothing_to_wait_for):
            branch.record(
                MessageWithdrawn(entry=steering)
            )  # like a run that takes it, this unqueues it
        return Done()

    async def run_for_ever(job):
        async with queue.turn(job, nothing_to_wait_for):
            command_began.set()
            await anyio.sleep_forever()

    server.jobs.register({RunPrompt: Handler(run), RunShell: Handler(run_for_ever)})
    ask("Fix the check.")
    server.jobs.enqueue(
        branch, schedule, RunShell(said=AcceptedMessage(speaker="nightly", text="make"))
    )
    steering = ask("Use tabs.")
    await command_began.wait()
    assert [each.job.type for each in unfinished_jobs(branch).values()] == ["shelling"]


async def test_a_shutdown_leaves_a_prompt_that_needs_no_run_to_the_next_start(
    slack, server, branch, schedule, ask
):
    """A prompt that has steered a paused run must still be checked for edits after the restart."""
    server.jobs.enqueue(branch, schedule, OpenThread(title="Nightly", first="The nightly run"))
    await slack.until(lambda: not unfinished_jobs(branch), timeout=120)
    async with branch.busy:
        branch.record(MessageWithdrawn(entry=ask("Use tabs.")))
        [job] = server.jobs.active(branch, RunPrompt)
        await slack.until(lambda: branch.busy.statistics().tasks_waiting, timeout=120)
        server.begin_shutdown(stop_runs=False)
    await job.work_ended.wait()
    assert [each.name for each in unfinished_jobs(branch).values()] == [job.name]


async def test_a_dropped_job_whose_turn_comes_during_a_shutdown_ends_no_other(
    slack, server, branch, schedule, ask
):
    server.jobs.enqueue(branch, schedule, OpenThread(title="Nightly", first="The nightly run"))
    await slack.until(lambda: not unfinished_jobs(branch), timeout=120)
    async with branch.busy:
        ask("This one is deleted.")
        branch.record(MessageWithdrawn(entry=ask("Use tabs.")))
        deleted, steering = server.jobs.active(branch, RunPrompt)
        await slack.until(lambda: branch.busy.statistics().tasks_waiting, timeout=120)
        server.jobs.stop([deleted], "Its message was deleted.")
        server.begin_shutdown(stop_runs=False)
    await steering.work_ended.wait()
    assert [each.name for each in unfinished_jobs(branch).values()] == [steering.name]
