"""Records the comments that the agent proposes for the forge, and renders the posts that ask.

A reply to a comment that the agent was told to fix asks nobody: it waits for the fix's push.
"""

from typing import Annotated

from bot.branches.branch import Branch
from bot.branches.records import MASKED, AcceptedMessage
from bot.chat.job_records import JobQueued, JobRunStarted, RunPrompt
from bot.chat.proposals import pull_of_thread, repository_of
from bot.chat.records import Fixable
from bot.forge.forges import Forges
from bot.forge.items import Comment, PullRequest
from bot.problem import Problem, explain
from bot.render.page import Button, Page
from bot.render.posts import as_pages
from bot.render.text.blocks import Code, Dialect, Link
from bot.render.text.markdown import parse_plain
from bot.render.text.paging import paginate
from bot.sessions.entries import Record
from bot.workspace.api import ProposeComment

_MOST_PROPOSALS = 5  # in one run, apart from the replies of a fix
_LONGEST = 6_000  # characters, which the thread must show whole


class CommentProposed(Record):
    """Records a comment for the forge. A Post button names this entry."""

    kind = "comment_proposed"
    run: str | None
    """None if it is not shown under a run's answer."""
    number: int
    is_issue: bool = False
    text: Annotated[str, MASKED]
    """The model's Markdown, which has not been made safe yet."""
    reply_to: str | None = None
    answered_url: str = ""
    """The address of the comment that it answers, if that is known."""
    awaits_push: bool = False
    """Whether it is one of a fix's replies, and so has no button."""


async def propose_comment(forges: Forges, branch: Branch, run: str, offer: ProposeComment) -> str:
    """Record a proposal from the sandbox, and return what `forkbot propose-comment` prints."""
    text = offer.text.strip()
    if not 0 < len(text) <= _LONGEST:
        raise Problem(f"A comment must have between 1 and {_LONGEST:,} characters.")
    fix = fix_of(branch, run)
    number = offer.number or pull_of_thread(branch)
    if number is None:
        raise Problem("This thread has no pull request. Give `--pr N` or `--issue N`.")
    proposed = CommentProposed(
        run=run, number=number, is_issue=offer.is_issue, text=text, reply_to=offer.reply_to
    )
    is_about_fix = fix is not None and number == fix.number and not offer.is_issue
    # This asks the forge nothing, so a comment that was deleted meanwhile costs no reply.
    if fix and is_about_fix and (url := fix.comments.get(offer.reply_to or "")):
        branch.record(proposed.model_copy(update={"answered_url": url, "awaits_push": True}))
        return "Kept. It is posted once your fix has been pushed, and names the commit."

    earlier = [each for each in proposals_of(branch, run).values() if not each.awaits_push]
    proposed = proposed.model_copy(update={"answered_url": await _check(forges, branch, proposed)})
    if proposed not in earlier:
        if len(earlier) >= _MOST_PROPOSALS:
            raise Problem(f"One run may propose {_MOST_PROPOSALS} comments, so this is left out.")
        branch.record(proposed)
    return "Proposed. Nothing is posted until a person confirms, after your answer."


def proposals_of(branch: Branch, run: str) -> dict[str, CommentProposed]:
    """Return a run's proposals by entry id. Of its replies to one comment, the last one counts."""
    made = {key: each for key, each in branch.own(CommentProposed).items() if each.run == run}
    last = {(each.number, each.reply_to or key): key for key, each in made.items()}
    return {key: made[key] for key in last.values()}


def proposed_comment_pages(branch: Branch, run: str, dialect: Dialect) -> list[Page]:
    """Return the posts that show the comments that a run has proposed, one for each."""
    proposals = proposals_of(branch, run).items()
    return [page for entry, each in proposals for page in comment_pages(entry, each, dialect)]


def comment_pages(entry: str, proposed: CommentProposed, dialect: Dialect) -> list[Page]:
    """Return the post that shows a comment's exact text, with its button if it needs one."""
    topic = f"{'issue' if proposed.is_issue else 'pull request'} #{proposed.number}"
    url = proposed.answered_url
    answered = Link("a comment", url) if url else "a comment"
    if proposed.awaits_push:
        lead = parse_plain(("Once this is pushed, I answer ", answered, f" on {topic}:"))
    elif proposed.reply_to:
        lead = parse_plain(("Post this reply to ", answered, f" on {topic}?"))
    else:
        lead = parse_plain(f"Post this comment on {topic}?")
    buttons = () if proposed.awaits_push else (Button("Post comment", f"comment:{entry}"),)
    return as_pages(paginate([*lead, Code(proposed.text)], dialect), buttons=buttons)


def fix_of(branch: Branch, run: str) -> Fixable | None:
    """Return the task of a run that a Fix button has started."""
    names = {each.name for each in branch.own(JobRunStarted).values() if each.run == run}
    for queued in branch.own(JobQueued).values():
        if queued.name in names and isinstance(queued.job, RunPrompt) and queued.job.fixes:
            origin = branch.own(AcceptedMessage)[queued.job.prompt].origin or ""
            return branch.own(Fixable).get(origin.removeprefix("fix:"))
    return None


async def _check(forges: Forges, branch: Branch, proposed: CommentProposed) -> str:
    """Raise a `Problem` unless the comment has a place. Return the address of what it answers."""
    try:
        forge = repository_of(forges, branch).forge
        topic = await (forge.issue if proposed.is_issue else forge.pull)(proposed.number)
        if proposed.reply_to is None:
            return ""
        comments: list[Comment] = await forge.comments(topic)
        if isinstance(topic, PullRequest):
            comments += await forge.reviews(topic.number)
    except Problem as problem:
        # This text goes into the sandbox, so masking the tool's result would come too late.
        raise Problem(f"Nothing was proposed. {branch.secrets.mask(explain(problem))}") from None
    urls = {each.key: each.url for each in comments}
    urls |= {line.id: line.url for each in comments for line in each.lines}
    if proposed.reply_to not in urls:
        raise Problem(
            f"#{proposed.number} has no comment with that id. It may have been deleted. "
            "`forkbot pr` and `forkbot issue N` print the ids."
        )
    return urls[proposed.reply_to]
