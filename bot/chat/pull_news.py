"""Posts the news of a pull request in its thread, with a button for what the agent can fix.

Failed checks and reviews are also stored as background, which the model gets with the next prompt.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from bot.branches.branch import Branch
from bot.branches.push import PullJoined, joined_pull
from bot.branches.records import AcceptedMessage, PullClosed
from bot.chat.events import Person
from bot.chat.job_records import PostMessage, Requester
from bot.chat.prompt_context import from_forge
from bot.chat.records import Fixable, Following, Seen
from bot.chat.thread import Thread
from bot.forge.items import (
    FailedCheck,
    PullEnded,
    PullNews,
    PullRequest,
    PullReview,
    Quotation,
    UnreadableSource,
)
from bot.render.page import Button
from bot.render.replies import NewsItem, news_blocks
from bot.render.text.blocks import Link
from bot.render.text.markdown import parse_plain

MENDED = "mended"  # starts the stored key of the news that a pull request can be read again
STALE_PROOF = "stale proof"  # starts the key of the news that an old proof cannot be taken out
_FULL_LOGS = 5  # the model gets this many logs, since the jobs of a matrix fail in the same way
_MARKS = {"fix": "✗", "rerun": "⊘", "approve": "⏸", "wait": "⏸"}
_ASK_FOR_REPLIES = (
    "Then give each comment that you dealt with one short reply, which says what you changed or "
    "why you did not: `forkbot propose-comment --reply-to ID TEXT`. Use the id of a comment on a "
    "line, or else the review's. The replies are posted after the push, with the commit added."
)
_RESOLVE = (
    "The base of {pull} has moved, and they now conflict. Run `git fetch origin`, merge "
    "`origin/{base}`, and resolve each conflict so that both sides' intentions are kept. Do not "
    "rebase or amend, since the result is pushed without force. Run the tests, and say what you "
    "had to decide."
)


@dataclass(frozen=True)
class _Report:
    """The content of one post of news."""

    items: Sequence[NewsItem]
    fixable: str | None = None
    """The entry that its Fix button names."""
    needs_approval: bool = False
    label: str = "Fix"
    footer: str = ""


@dataclass(frozen=True)
class ConflictChanged:
    """The pull request has begun or ceased to conflict with its base."""

    key: str
    pull: PullRequest


_News = PullNews | ConflictChanged


async def post_news(thread: Thread, following: Following, news: Sequence[_News]) -> None:
    """Record news as seen, and queue its posts in the same write."""
    branch = thread.branch
    requester = Requester(place=thread.place, person=Person(following.asker, ""))
    with branch.log.together():
        branch.record(Seen(pull=following.name, keys=tuple(each.key for each in news)))
        for report in _record_news(branch, following, news):
            buttons = [Button(report.label, f"fix:{report.fixable}")] if report.fixable else []
            blocks = news_blocks(report.items, branch.secrets.mask)
            blocks += parse_plain(branch.secrets.mask(report.footer))
            first, *rest = thread.sender.pages_of(blocks, *buttons)
            must_act = report.fixable or report.needs_approval
            first = replace(first, mention=(following.asker or None) if must_act else None)
            thread.jobs.enqueue(branch, requester, PostMessage(pages=(first, *rest)))
    await branch.commit()


def _record_news(branch: Branch, following: Following, news: Sequence[_News]) -> Iterator[_Report]:
    """Record what news means for the branch, and yield a report for each post."""
    pull = f"pull request #{following.number}"
    theirs = joined_pull(branch, following.number)

    def fixable(
        items: list[NewsItem],
        task: str,
        quotes: Sequence[AcceptedMessage] = (),
        comments: dict[str, str] | None = None,
        *,
        is_conflict: bool = False,
    ) -> _Report:
        if theirs and not _can_push_to(branch, theirs):
            for quote in quotes:
                branch.accept(quote)
            return _Report(items)
        record = Fixable(
            pull=following.key(),
            number=following.number,
            task=task,
            quotes=tuple(map(branch.accept, quotes)),
            comments=comments or {},
            is_conflict=is_conflict,
        )
        label = "Resolve" if is_conflict else "Fix"
        footer = f"{label} pushes to `{theirs.git_branch}`, the branch of {pull}." if theirs else ""
        return _Report(items, branch.record(record), label=label, footer=footer)

    failed = [each for each in news if isinstance(each, FailedCheck)]
    if checks := [each for each in failed if each.remedy == "fix"]:
        quotes = [
            _quote_check(each, pull, with_log=at < _FULL_LOGS) for at, each in enumerate(checks)
        ]
        task = f"Fix what makes CI fail on {pull}. The failed checks are quoted above."
        yield fixable([_check_item(check, pull) for check in checks], task, quotes)
    if others := [each for each in failed if each.remedy != "fix"]:
        for at, check in enumerate(others):
            branch.accept(_quote_check(check, pull, with_log=at < _FULL_LOGS))
        needs_approval = any(check.remedy == "approve" for check in others)
        yield _Report([_check_item(check, pull) for check in others], needs_approval=needs_approval)
    if reviews := [each for each in news if isinstance(each, PullReview) and not each.approves]:
        quotes = [_quote_review(each, pull) for each in reviews]
        items = [_review_item(f"{_review_lead(each)} {pull}", each) for each in reviews]
        task = f"Address the review of {pull}, quoted above. Say where you disagree."
        comments = {key: url for each in reviews for key, url in _addresses(each).items()}
        yield fixable(items, f"{task} {_ASK_FOR_REPLIES}", quotes, comments)
    for each in news:
        if isinstance(each, ConflictChanged) and each.pull.has_conflict:
            base, link = each.pull.base, Link("see the pull request", following.url)
            item = NewsItem((f"⚠️ {pull.capitalize()} now conflicts with `{base}`: ", link))
            yield fixable([item], _RESOLVE.format(pull=pull, base=base), is_conflict=True)
        elif isinstance(each, PullReview) and each.approves:
            yield _Report([_review_item(f"✓ {each.author} approved {pull}", each)])
        elif isinstance(each, UnreadableSource) and each.key.startswith(MENDED):
            yield _Report([NewsItem(f"I can follow {pull} again.")])
        elif isinstance(each, UnreadableSource) and each.key.startswith(STALE_PROOF):
            trouble = f"⚠️ The proof in {pull} is of an earlier commit, and I cannot take it out."
            yield _Report([NewsItem(f"{trouble} {each.text}")])
        elif isinstance(each, UnreadableSource):
            yield _Report([NewsItem(f"⚠️ I may miss news of {pull}. {each.text}")])
        elif isinstance(each, PullEnded):
            how = ("merged" if each.merged else "closed") + (f" by {each.by}" if each.by else "")
            branch.record(PullClosed(pull=following.key(), how=how))
            link = Link("see the pull request", following.url)
            yield _Report([NewsItem((f"{pull.capitalize()} was {how}: ", link))])


def _can_push_to(branch: Branch, theirs: PullJoined) -> bool:
    """Return whether a fix could go to a teammate's branch, as far as the log can tell."""
    over = {each.pull for each in branch.own(PullClosed).values()}
    followed = branch.own(Following).values()
    has_own = any(each.number != theirs.number and each.key() not in over for each in followed)
    return bool(theirs.git_branch and branch.repo and not branch.repo.push_url and not has_own)


def _check_item(check: FailedCheck, pull: str) -> NewsItem:
    """Describe a check. The link names its site, because any app can choose a check's address."""
    lead = f"{_MARKS[check.remedy]} `{check.name}` {check.how} on {pull}"
    site = check.url.partition("://")[2].split("/")[0]
    heading = (f"{lead}: ", Link(f"details on {site}", check.url)) if site else f"{lead}."
    return NewsItem(heading, check.log, is_log=check.remedy == "fix")


def _review_item(lead: str, review: PullReview) -> NewsItem:
    return NewsItem((f"{lead}: ", Link("read the review", review.url)), review.text)


def _addresses(review: PullReview) -> dict[str, str]:
    """Return the addresses of a review and of its comments on lines, by their ids."""
    return {review.key: review.url} | {line.id: line.url for line in review.lines}


def _quote_review(review: PullReview, pull: str) -> AcceptedMessage:
    ids = "\n".join(f"id {line.id}: the comment at {line.location}" for line in review.lines)
    text = f"{review.text}\n\n{ids}" if ids else review.text
    return _quote(f"review of {pull}, id {review.key}", review.author, text)


def _review_lead(review: PullReview) -> str:
    return f"{review.author} {'asks for changes to' if review.asks_changes else 'commented on'}"


def _quote_check(check: FailedCheck, pull: str, *, with_log: bool) -> AcceptedMessage:
    text = f"{check.name} {check.how} at commit {check.commit[:12]}."
    about = f"{'failed check' if check.remedy == 'fix' else 'check'} of {pull}"
    return _quote(about, "CI", f"{text}\n{check.log}" if with_log else text)


def _quote(about: str, author: str, text: str) -> AcceptedMessage:
    return from_forge(Quotation(about, author, datetime.now(UTC), text))
