"""The job that tries a proposal for a repository's commands and hosts, and posts the result."""

from collections.abc import Iterable, Iterator

from bot.branches.branch import Branch
from bot.branches.setup_proposals import (
    SetupProposed,
    SetupTried,
    adopt,
    hosts_to_allow,
    masked_commands,
    settings_of,
    suggested_proposal,
    usable_part,
    use_check_here,
)
from bot.branches.setup_trials import describe_private, try_proposal
from bot.chat.check_posts import CheckPost
from bot.chat.events import ChatEvent
from bot.chat.job_records import JobSpec, Requester, TrySetup
from bot.chat.jobs import Job, JobResult
from bot.chat.thread import Thread
from bot.coding.setup_proposals import SetupProposal, TrialResult
from bot.phrases import paths_named
from bot.problem import Problem
from bot.render.page import Button, Page
from bot.render.proof import failing_lines_button
from bot.render.setup_proposals import (
    describe_adoption,
    describe_hosts_to_allow,
    proposal_blocks,
    trial_heading,
)
from bot.render.text.blocks import Block
from bot.render.text.markdown import parse_plain

_SUPERSEDED = "A later trial has taken this one's place."
_NO_SUGGESTION = "The manifests suggest no commands. `!setup` has the agent work them out."


def queue_trial(thread: Thread, source: ChatEvent | Requester, spec: TrySetup) -> None:
    """Queue a trial, in place of any that is unfinished in the thread."""
    earlier = [job for job in thread.jobs.active(thread.branch, TrySetup) if not job.stop_note]
    thread.jobs.stop(earlier, _SUPERSEDED)
    thread.jobs.enqueue(thread.branch, source, spec)


def queue_proposed_trial(thread: Thread, job: Job[JobSpec], run: str) -> None:
    """Queue the trial of the last proposal of a run that has finished, if it made one."""
    if made := [each for each in thread.branch.own(SetupProposed).values() if each.run == run]:
        # With no post, an edit of the prompt, which has been answered, is no edit of this job's.
        requester = job.requester.model_copy(update={"post": None})
        queue_trial(thread, requester, TrySetup(proposal=made[-1].proposal))


async def try_setup(thread: Thread, job: Job[TrySetup]) -> JobResult:
    """Try a proposal, or else ask for its hosts. Show the result, with the ways to go on."""
    branch, spec, person = thread.branch, job.spec, job.requester.person
    post = CheckPost(thread, job, "Trial of a setup")

    async def work() -> list[Page]:
        proposal = usable_part(branch, spec.proposal or await _suggestion(branch))
        if not spec.by_maintainer and (hosts := await hosts_to_allow(branch, proposal)):
            return _question_pages(thread, proposal, hosts)
        entry = await try_proposal(
            branch, proposal, work=job.id, payer=person.id, on_progress=post.show
        )
        tried = branch.own(SetupTried)[entry]
        if spec.adopts and not tried.result.failed:
            return await adopt_and_describe(thread, tried, person.name)
        await branch.commit()  # its buttons name the entry
        blocks = _trial_blocks(branch, tried, _next_steps(tried.result))
        return thread.sender.pages_of(blocks, *_buttons(entry, tried.result))

    return await post.follow(work)


async def adopt_and_describe(thread: Thread, tried: SetupTried, by: str) -> list[Page]:
    """Adopt a tried proposal, and return the pages that say so."""
    branch = thread.branch
    await adopt(branch, tried, by)
    text = describe_adoption(
        by,
        branch.target.repo or "",
        has_begun=branch.base is not None,
        uses_check=use_check_here(branch, tried.proposal),
    )
    return thread.sender.pages_of(_trial_blocks(branch, tried, [text]))


async def _suggestion(branch: Branch) -> SetupProposal:
    _, repo = settings_of(branch)
    proposal = await suggested_proposal(branch.services.workspaces, repo.url)
    if not proposal.commands:
        raise Problem(_NO_SUGGESTION)
    return proposal


def _question_pages(thread: Thread, proposal: SetupProposal, hosts: list[str]) -> list[Page]:
    """Show a proposal that has not been tried, because nobody has allowed some of its hosts."""
    branch = thread.branch
    entry = branch.record(SetupProposed(run=None, proposal=proposal))
    blocks = [
        *parse_plain("This setup is proposed, and has not been tried."),
        *proposal_blocks(proposal, masked_commands(branch), branch.secrets.mask),
        *parse_plain(describe_hosts_to_allow(hosts)),
    ]
    return thread.sender.pages_of(blocks, Button("Allow and try", f"setup_try:{entry}"))


def _trial_blocks(branch: Branch, tried: SetupTried, ending: Iterable[str]) -> list[Block]:
    result, mask = tried.result, branch.secrets.mask
    lines = [*result.notes]
    if result.refused:
        lines.append(f"The trial was refused {paths_named(result.refused)}.")
    if result.private:
        lines.append(describe_private(result.private))
    return [
        *parse_plain(mask(trial_heading(branch.target.repo or "", result))),
        *proposal_blocks(tried.proposal, tried.settings, mask, result),
        *parse_plain(mask("\n".join([*lines, *ending]))),
    ]


def _next_steps(result: TrialResult) -> Iterator[str]:
    if result.failed and result.refused:
        yield describe_hosts_to_allow(result.refused)
    if result.failed in (None, "check"):
        yield "Nothing changes until a maintainer adopts it."


def _buttons(entry: str, result: TrialResult) -> Iterator[Button]:
    if result.failure is None:
        yield Button("Adopt setup", f"setup_adopt:{entry}")
        return
    yield Button("Allow and try" if result.refused else "Try again", f"setup_try:{entry}")
    yield Button("Ask the agent", f"setup_mend:{entry}")
    if result.failed == "check":  # the default branch may have a failing test
        yield Button("Adopt anyway", f"setup_adopt:{entry}")
    yield failing_lines_button(result.failure)
