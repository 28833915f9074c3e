"""The job of `!bisect`, which finds the answer that broke a command."""

from collections.abc import Iterator

from bot.branches.bisect import causes_of, search_answers
from bot.branches.branch import Branch
from bot.branches.checks import check_of
from bot.branches.history import answer_entry
from bot.chat.check_posts import CheckPost
from bot.chat.job_records import BisectAnswers
from bot.chat.jobs import Job, JobResult
from bot.chat.proof import ask_about_hosts
from bot.chat.thread import Thread
from bot.coding.bisect import Finding, conclude
from bot.render.bisect import bisect_blocks, command_named
from bot.render.page import Button, Page
from bot.render.phrases import answer_label
from bot.render.posts import as_pages
from bot.render.proof import failing_lines_button
from bot.render.text.paging import paginate


async def bisect_answers(thread: Thread, job: Job[BisectAnswers]) -> JobResult:
    """Search the thread's answers, and show the progress and then the finding in one post."""
    branch, spec, mask = thread.branch, job.spec, thread.branch.secrets.mask
    subject = command_named(mask(spec.command)) if spec.command else "the check"
    post = CheckPost(thread, job, f"Search for the answer that broke {subject}")

    async def work() -> list[Page]:
        runner = post.runner(spec.command or check_of(branch))
        candidates = await search_answers(runner, spec.number)
        finding = conclude(candidates)
        await ask_about_hosts(thread, job, finding.hosts)
        causes = causes_of(branch, *finding.suspects) if len(finding.suspects) == 1 else []
        blocks = bisect_blocks(runner.shown_command, candidates, finding, causes, mask)
        texts = paginate(blocks, thread.sender.platform.dialect)
        return as_pages(texts, buttons=tuple(_buttons(branch, finding)))

    return await post.follow(work)


def _buttons(branch: Branch, finding: Finding) -> Iterator[Button]:
    if finding.last_pass:
        number = finding.last_pass.answers[-1]
        yield Button(f"Fork from {answer_label(number)}", f"fork:{answer_entry(branch, number)}")
    if finding.failure and finding.failure.entry:
        yield failing_lines_button(finding.failure.entry)
