"""The jobs that prove a change: after each answer, in that answer's post, and for `!prove`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from bot.branches.branch import Branch
from bot.branches.checks import CheckRunner, check_of
from bot.branches.grants import undecided_hosts
from bot.branches.proof import (
    Prover,
    change_start,
    changed_source,
    checks_answers,
    failure_report,
    needs_proof,
)
from bot.branches.push import note_for_model
from bot.branches.records import AnswerProved
from bot.chat.check_posts import PAUSED, CheckPost
from bot.chat.job_records import (
    JobQueued,
    JobSpec,
    ProveAnswer,
    ProveThread,
    RunPrompt,
    RunRace,
)
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.records import RunEnded
from bot.chat.run_posts import RunPosts
from bot.chat.thread import Thread
from bot.coding.proof import Proof
from bot.problem import Problem, explain
from bot.render.page import Page
from bot.render.phrases import answer_label
from bot.render.proof import proof_buttons, proof_report
from bot.render.view import CheckState

_SUPERSEDED = "A later answer has changed the files, and its check takes this one's place."
_REPAIRING = "The check passed before this change, so the model gets the failure and goes on."


def queue_proof(thread: Thread, job: Job[JobSpec], ending: RunEnded) -> None:
    """Queue the proof of a job's answer if it needs one, in place of any that is unfinished."""
    branch = thread.branch
    answer = branch.answer_to(ending.run)
    repairs = job.spec.repairs_since if isinstance(job.spec, RunPrompt) else None
    if answer is None or not checks_answers(branch) or _was_queued(branch, answer):
        return
    # A repair is checked even if it has only installed something.
    is_repair = repairs is not None and ending.outcome == "finished"
    if not (is_repair or needs_proof(branch, answer)):
        return
    earlier = [each for each in thread.jobs.active(branch, ProveAnswer) if not each.stop_note]
    starts = [each.spec.since for each in earlier if each.spec.answer in branch.answers]
    starts.append(change_start(branch, answer))
    since = min(starts if repairs is None else [*starts, repairs])
    spec = ProveAnswer(
        answer=answer, since=since, ending=ending, on_failure=_on_failure(job, answer)
    )
    # With no post, an edit of the prompt, which has been answered, is no edit of this job's.
    requester = job.requester.model_copy(update={"post": None})
    with suppress(Problem), branch.log.together():  # on a full disk, no fork can be made either
        thread.jobs.stop(earlier, _SUPERSEDED)
        thread.jobs.enqueue(branch, requester, spec)


def _on_failure(job: Job[JobSpec], answer: str) -> Literal["run", "note", "nothing"]:
    """Return how the model learns of a failure. Only a person's prompt pays for another run.

    An answer that changed nothing itself gets none, which would take up work that was stopped.
    Nor does a review, whose failing test shows a defect that nobody has asked to have fixed.
    """
    from bot.branches.reviews import is_review_prompt  # an idle bot does without it

    if not isinstance(job.spec, RunPrompt) or is_review_prompt(job.branch, job.spec.prompt):
        return "note"
    if job.spec.repairs_since is not None:
        return "nothing"
    return "run" if changed_source(job.branch, answer) else "note"


def stop_undone_proofs(thread: Thread) -> None:
    """Stop the unfinished proofs of the answers that an undo has taken back."""
    proofs = thread.jobs.active(thread.branch, ProveAnswer)
    undone = [job for job in proofs if job.spec.answer not in thread.branch.answers]
    thread.jobs.stop([job for job in undone if not job.stop_note], "This answer was undone.")


def _was_queued(branch: Branch, answer: str) -> bool:
    specs = (queued.job for queued in branch.own(JobQueued).values())
    return any(isinstance(spec, ProveAnswer) and spec.answer == answer for spec in specs)


async def prove_answer(thread: Thread, job: Job[ProveAnswer]) -> JobResult:
    """Prove an answer's change, and add the progress and the verdict to the answer's post."""
    branch, ending = thread.branch, job.spec.ending
    with thread.run_posts(job, ending.run, amends=True) as posts:
        posts.replay_to_the_end(ending)
        proved = (each for each in branch.own(AnswerProved).values() if each.work == job.id)
        if (result := next(proved, None)) is None:
            proof, is_finished = await _prove_in_post(thread, job, posts)
            if not is_finished and job.signal.is_pause and not job.stop_note:
                posts.render(CheckState(note=PAUSED))
                return Deferred()
            posts.render(CheckState(proof))
            result = await _conclude(thread, job, proof)
        posts.render(CheckState(result.proof, note=_REPAIRING if result.is_repaired else None))
    return Done()


async def _prove_in_post(
    thread: Thread, job: Job[ProveAnswer], posts: RunPosts
) -> tuple[Proof, bool]:
    """Return what was observed, and whether the work came to its end with no stop or pause."""
    branch, spec = thread.branch, job.spec
    runner = CheckRunner(
        branch,
        (branch.repo and branch.repo.check) or "",
        work=job.id,
        payer=job.requester.person.id,
        on_progress=lambda step: posts.render(CheckState(prover.proof, step, job.id)),
        reuse=True,
    )
    prover = Prover(runner)
    try:
        with job.signal.scope():
            await thread.caught_up.wait()
            check_of(branch)  # the settings may have changed with a restart
            thread.jobs.begin_try(job)
            number = branch.all_answers[spec.answer].number
            return await prover.prove_answers(spec.since, number), True
    except Exception as error:
        prover.give_up(explain(error))
        return prover.proof, True
    prover.give_up(job.stop_note or "The check was stopped.")
    return prover.proof, False


async def _conclude(thread: Thread, job: Job[ProveAnswer], proof: Proof) -> AnswerProved:
    """Record the proof, in one write with the run that gives the model a failure."""
    branch, spec = thread.branch, job.spec
    await ask_about_hosts(thread, job, proof.hosts)
    is_to_tell = proof.is_regression and spec.answer in branch.answers
    may_run = spec.on_failure == "run" and not job.stop_note and _is_still_at(thread, spec.answer)
    is_repaired = is_to_tell and may_run
    result = AnswerProved(work=job.id, answer=spec.answer, proof=proof, is_repaired=is_repaired)
    with branch.log.together():
        branch.record(result)
        if is_repaired:
            prompt = branch.accept(failure_report(branch, proof))
            thread.jobs.enqueue(
                branch, job.requester, RunPrompt(prompt=prompt, repairs_since=spec.since)
            )
        elif is_to_tell and spec.on_failure != "nothing":
            note_for_model(branch, failure_report(branch, proof).text)
    return result


def _is_still_at(thread: Thread, answer: str) -> bool:
    """Return whether the answer is the latest, and people have asked for nothing since."""
    is_busy = thread.in_mid_run or thread.is_busy_with(RunRace) or thread.branch.busy.locked()
    return thread.branch.latest_answer == answer and not is_busy


async def prove_thread(thread: Thread, job: Job[ProveThread]) -> JobResult:
    """Run the job of `!prove`: prove all that the thread has changed, in a post of its own."""
    branch, number = thread.branch, job.spec.number
    heading = f"Proof of all changes up to {answer_label(number)}"
    post = CheckPost(thread, job, heading)

    async def work() -> list[Page]:
        proof = await Prover(post.runner(check_of(branch))).prove_answers(0, number)
        await ask_about_hosts(thread, job, proof.hosts)
        return thread.pages("\n".join([heading, *proof_report(proof)]), *proof_buttons(proof))

    return await post.follow(work)


async def ask_about_hosts(thread: Thread, job: Job[JobSpec], hosts: Sequence[str]) -> None:
    """Ask the thread about the hosts that a check lacked, unless people have decided on them."""
    for host in await undecided_hosts(thread.branch, hosts):
        thread.hosts.ask(host, job.event)
