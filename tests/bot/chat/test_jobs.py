import anyio
import pytest

from bot.branches.records import AcceptedMessage, SessionTarget
from bot.chat.job_records import (
    CompactConversation,
    OpenThread,
    ReloadInstructions,
    RunPrompt,
)
from bot.chat.jobs import GIVEN_UP, Deferred, Done, Handler, unfinished_jobs
from bot.problem import Problem

TOKEN = "ghp_0123456789abcdef"


async def all_done(slack, branch):
    await slack.until(lambda: not unfinished_jobs(branch), timeout=120)


async def test_a_job_starts_without_a_persons_message(slack, server, branch, schedule):
    with branch.log.together():
        branch.record(SessionTarget(repo="shop"))
        prompt = branch.accept(AcceptedMessage(speaker="nightly", text="$ cat AGENTS.md"))
        server.jobs.enqueue(branch, schedule, RunPrompt(prompt=prompt))
        server.jobs.enqueue(branch, schedule, OpenThread(title="Nightly", first="The nightly run"))
    await all_done(slack, branch)
    first, answer = slack.all_posts
    assert first.text.startswith("The nightly run") and answer.thread == first.id
    assert "Prices are in cents." in answer.text and "answer 1" in answer.text


async def test_a_job_starts_once_it_is_on_disk_and_never_if_its_write_is_lost(
    slack, server, branch, schedule
):
    started = []

    async def note_start(job):
        started.append(job.name in branch.log.path.read_text())
        return Done()

    server.jobs.register({ReloadInstructions: Handler(note_start)})
    with pytest.raises(ZeroDivisionError), branch.log.together():
        with branch.log.together():
            server.jobs.enqueue(branch, schedule, ReloadInstructions())
        raise ZeroDivisionError
    assert not server.jobs.is_busy(branch, ReloadInstructions) and unfinished_jobs(branch) == {}

    with branch.log.together():
        server.jobs.enqueue(branch, schedule, ReloadInstructions())
        assert not server.jobs.is_busy(branch, ReloadInstructions)
    assert server.jobs.is_busy(branch, ReloadInstructions)
    server.jobs.enqueue(branch, schedule, ReloadInstructions())
    await all_done(slack, branch)
    assert started == [True, True]


async def test_a_job_frees_its_thread_when_its_handler_returns_but_is_done_only_with_its_posts(
    slack, server, branch, schedule
):
    posts_final = anyio.Event()

    async def leave_posts(job):
        server.jobs.start_subtask(job, posts_final.wait)
        return Done()

    server.jobs.register({ReloadInstructions: Handler(leave_posts)})
    server.jobs.enqueue(branch, schedule, ReloadInstructions())
    [job] = server.jobs.active(branch, ReloadInstructions)
    await job.work_ended.wait()
    assert not server.jobs.is_busy(branch, ReloadInstructions) and unfinished_jobs(branch)
    posts_final.set()
    await all_done(slack, branch)


async def test_a_job_that_fails_is_done_and_its_requester_learns_why(
    slack, server, branch, schedule
):
    async def fail(job):
        raise OSError(f"{TOKEN} was refused")

    server.jobs.register({ReloadInstructions: Handler(fail)})
    server.jobs.enqueue(branch, schedule, ReloadInstructions())
    [post] = await slack.until(lambda: slack.all_posts, timeout=120)
    assert unfinished_jobs(branch) == {} and slack.alice in post.text and TOKEN not in post.text


async def test_a_stop_outlasts_a_restart_and_a_pause_does_not(server, branch, schedule):
    async def wait_for_signal(job):
        with job.signal.scope():
            await anyio.sleep_forever()
        return Deferred()

    server.jobs.register({CompactConversation: Handler(wait_for_signal)})
    for focus in ("stopped", f"paused with {TOKEN}"):
        server.jobs.enqueue(branch, schedule, CompactConversation(focus=focus))
    stopped, paused = server.jobs.active(branch, CompactConversation)
    server.jobs.stop([stopped], "Stopped by Bob.")
    server.jobs.pause_all()
    await paused.work_ended.wait()
    assert (stopped.signal.is_pause, paused.signal.is_pause) == (False, True)
    assert paused.spec.focus == "paused with [secret]"

    found = server.jobs.load_unfinished(branch, after_crash=False)
    assert [(job.spec, job.stop_note) for job in found] == [
        (stopped.spec, "Stopped by Bob."),
        (paused.spec, None),
    ]


async def test_a_job_is_given_up_after_four_crashes_but_not_after_shutdowns(
    slack, server, branch, schedule
):
    tries = []

    async def never_finish(job):
        tries.append(job.after_crash)
        return Deferred()

    server.jobs.register({ReloadInstructions: Handler(never_finish, counts_try=True)})
    server.jobs.enqueue(branch, schedule, ReloadInstructions())
    for crashed in [False] * 5 + [True] * 4:
        [job] = server.jobs.load_unfinished(branch, after_crash=crashed)
        server.jobs.start(job)
        await job.work_ended.wait()
    [post] = await slack.until(lambda: slack.all_posts, timeout=120)
    assert tries == [False] * 6 + [True] * 3
    assert GIVEN_UP in post.text and unfinished_jobs(branch) == {}


async def test_a_failure_to_commit_does_not_hide_a_jobs_error(
    slack, server, branch, schedule, monkeypatch
):
    async def fail(job):
        raise Problem("The thread cannot be opened.")

    async def fail_to_commit():
        raise Problem("The index cannot be written.")

    monkeypatch.setattr(branch, "commit", fail_to_commit)
    server.jobs.register({ReloadInstructions: Handler(fail)})
    server.jobs.enqueue(branch, schedule, ReloadInstructions())
    [post] = await slack.until(lambda: slack.all_posts, timeout=120)
    assert "The thread cannot be opened." in post.text


async def test_recovery_does_not_start_a_job_that_this_process_has_started(
    server, branch, schedule
):
    """A resumed fork can queue a post for its parent before recovery has reached the parent."""

    async def run_for_ever(job):
        await anyio.sleep_forever()

    server.jobs.register({ReloadInstructions: Handler(run_for_ever)})
    server.jobs.enqueue(branch, schedule, ReloadInstructions())
    await branch.commit()
    await server.recovery.resume_all(after_crash=False)
    assert len(server.jobs.active(branch, ReloadInstructions)) == 1
