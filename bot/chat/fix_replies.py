"""Answers the comments that a fix has dealt with, once a push has settled what may be claimed."""

from bot.branches.branch import Branch
from bot.branches.records import CommitPacked
from bot.chat.comment_proposals import fix_of, proposals_of
from bot.chat.events import ChatEvent
from bot.chat.forge_comments import offer_comment
from bot.chat.job_records import PostComments
from bot.chat.pull_requests import files_unchanged_since
from bot.chat.records import Fixable, FixAnswered, NewComment
from bot.chat.thread import Thread
from bot.render.forge_text import inert_markdown
from bot.sessions.entries import new_id

_MOST_LINKS = 10
_NOT_PUSHED = "That fix pushed no change, so its replies are posted only if you confirm them."
_CHANGED = "The work went on after the fix, so its replies are posted only if you confirm them."


def answer_fixes(
    thread: Thread, event: ChatEvent, number: int, pushed: CommitPacked | None
) -> None:
    """Post or offer the replies of each fix of a pull request, once. Those of an undone fix lapse.

    Call it once the pull request has the thread's work. `pushed` is the thread's last push to it.
    """
    branch = thread.branch
    done = {each.run for each in branch.own(FixAnswered).values()}
    for entry, answer in branch.answers.items():
        fix = fix_of(branch, answer.run)
        if fix and fix.comments and fix.number == number and answer.run not in done:
            with branch.log.together():
                branch.record(FixAnswered(run=answer.run))
                _answer_fix(thread, event, fix, entry, pushed)


def _answer_fix(
    thread: Thread, event: ChatEvent, fix: Fixable, entry: str, pushed: CommitPacked | None
) -> None:
    """Post the replies if the fix's very files were pushed. Otherwise a person must check them."""
    branch = thread.branch
    answer = branch.answers[entry]
    replies = [each for each in proposals_of(branch, answer.run).values() if each.awaits_push]
    pushed = pushed if pushed and pushed.answer >= answer.number else None
    footer = f"\n\nforkbot pushed {pushed.commit} after this comment." if pushed else ""
    if pushed and answer.outcome == "finished" and _has_files_of(branch, pushed, entry):
        comments = [
            NewComment(body=f"{inert_markdown(each.text)}{footer}", reply_to=each.reply_to)
            for each in replies
        ] or [_without_replies(fix, pushed.commit)]
        spec = PostComments(key=new_id(), number=fix.number, comments=tuple(comments))
        thread.jobs.enqueue(branch, event, spec)
    elif replies:
        thread.jobs.post_message(branch, event, _CHANGED if pushed else _NOT_PUSHED)
        for each in replies:
            text, url = f"{each.text}{footer}", each.answered_url
            offer_comment(thread, event, fix.number, text, reply_to=each.reply_to, answered_url=url)


def _has_files_of(branch: Branch, pushed: CommitPacked, entry: str) -> bool:
    """Return whether a pushed commit was made from the files of the answer with this entry."""
    is_latest = pushed.answer == branch.latest_number
    return pushed.answer == branch.answers[entry].number or (
        is_latest and files_unchanged_since(branch, entry)
    )


def _without_replies(fix: Fixable, commit: str) -> NewComment:
    """Return a comment that says only what is known: the agent has not said what it dealt with."""
    links = "\n".join(f"- <{url}>" for url in [*dict.fromkeys(fix.comments.values())][:_MOST_LINKS])
    return NewComment(body=f"forkbot pushed {commit} after it was asked to address:\n\n{links}")
