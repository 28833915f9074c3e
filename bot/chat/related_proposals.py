"""Shows the agent's proposals for linked threads, and links back from one that has been opened."""

from contextlib import suppress

from bot.branches.branch import Branch
from bot.branches.records import ThreadLinked, ThreadProposed
from bot.chat.job_records import LinkBack
from bot.chat.jobs import Done, Job, JobRunner
from bot.problem import Problem
from bot.render.page import Button, Page
from bot.render.posts import as_pages
from bot.render.text.blocks import Code, Dialect, Link
from bot.render.text.markdown import parse_plain
from bot.render.text.paging import paginate


def linked_thread_pages(branch: Branch, answer: str, dialect: Dialect) -> list[Page]:
    """Return the posts that ask about the last proposal for each repository in an answer's run.

    Whoever clicks makes the prompt their own, so it is shown whole, as literal text.
    """
    run, proposals = branch.all_answers[answer].run, branch.own(ThreadProposed)
    latest = {each.repo: entry for entry, each in proposals.items() if each.run == run}
    pages = []
    for repo, entry in latest.items():
        question = f"Open a linked thread on `{repo}`? This would be your prompt there:"
        texts = paginate([*parse_plain(question), Code(proposals[entry].prompt)], dialect)
        pages += as_pages(texts, buttons=(Button("Open linked thread", f"linked:{entry}"),))
    return pages


async def link_back(jobs: JobRunner, job: Job[LinkBack], address: str) -> Done:
    """Post a linked thread's address, once, in the thread that proposed it."""
    branch, spec = job.branch, job.spec
    with suppress(Problem, FileNotFoundError):  # that session may have been deleted since
        parent = await branch.registry.open(spec.session, spec.branch)
        linked = ThreadLinked(proposal=spec.proposal)
        if linked not in parent.own(ThreadLinked).values():
            lead = f"{job.requester.person.name} opened a linked thread on `{branch.target.repo}`: "
            with parent.log.together():
                parent.record(linked)
                jobs.post_message(parent, job.event, (lead, Link(branch.title, address)))
            await parent.commit()
    return Done()
