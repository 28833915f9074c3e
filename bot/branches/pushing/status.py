"""Tells the model where the branch's pushes and its pull request stand.

These are facts about the outside, which no undo takes back. So they are worked out from the log,
and stated again whenever the model's conversation lacks them or has an older statement.
"""

from bot.branches.branch import Branch
from bot.branches.pushing.destination import last_pushed
from bot.branches.pushing.records import PullOpened, Unfollowed
from bot.sessions.replay import replay
from bot.workspace.git.refs import pull_number

_HEADING = "On the remote:"


def push_status(branch: Branch) -> str | None:
    """Return the statement, or None if the branch has no push and no pull request to speak of."""
    pushed = last_pushed(branch)
    if pushed is None:
        sentences = [*_other_pull_requests(branch)]
        return " ".join([_HEADING, *sentences]) if sentences else None

    pull = branch.own_entries.latest(PullOpened)
    if pull is None or pull.git_branch != pushed.git_branch:
        status = f"This thread's work was pushed as {pushed.git_branch}."
    elif ending := _ending(branch, pull):
        return f"{_HEADING} Your pull request #{pull.number} was {ending}. A push opens a new one."
    else:
        status = (
            f"This thread has the open pull request #{pull.number} ({pull.url}), from the branch "
            f"{pushed.git_branch}. `forkbot propose-pr` with no arguments adds your work to it. "
            "A title or a description that you give is meant to replace the whole present one."
        )
    if pushed.answer not in (answer.number for answer in branch.answers.values()):
        status += " The last push holds work that has since been undone here."
    return f"{_HEADING} {status}"


def untold_push_status(branch: Branch) -> str | None:
    """Return the statement, unless it is the latest one in the model's conversation."""
    if status := push_status(branch):
        prompts = (each.content for each in replay(branch.path).messages if each.role == "user")
        statements = [text for text in prompts if _HEADING in text]
        if not statements or f"[forkbot: {status}]" not in statements[-1]:
            return status
    return None


def starting_pull(branch: Branch) -> int | None:
    """Return the number of the pull request that the session was started on, with `pr:`."""
    return pull_number(branch.target.ref or "")


def _ending(branch: Branch, pull: PullOpened) -> str | None:
    """Return how the pull request ended, or None if it is open as far as the log knows."""
    endings = [each for each in branch.own(Unfollowed).values() if f" {pull.url} " in each.pull]
    return endings[-1].how if len(endings) > pull.closings else None


def _other_pull_requests(branch: Branch) -> list[str]:
    """Describe the pull requests that the model could mistake for the branch's own."""
    sentences = []
    if number := starting_pull(branch):
        sentences.append(
            f"This thread started from pull request #{number}, and cannot push to it or edit it. "
            "`forkbot propose-pr` asks for a separate pull request with your own changes."
        )
    ancestor = branch
    while ancestor.forked:
        ancestor = branch.relative(ancestor.forked.parent)
        if pull := ancestor.own_entries.latest(PullOpened):
            sentences.append(
                "This thread is a fork, and has no pull request of its own. "
                f"Pull request #{pull.number} belongs to a thread that it was forked from."
            )
            break
    return sentences
