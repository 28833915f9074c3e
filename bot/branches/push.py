"""A branch's work as commits on a `forkbot/…` branch of the remote.

Tells the model where the branch's pushes and its pull request stand.

These are facts about the outside, which no undo takes back. So they are worked out from the log,
and stated again whenever the model's conversation lacks them or has an older statement.
"""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.push_target import PushTarget, last_pushed, publisher
from bot.branches.records import Accepted, Packed, PullOpened, Pushed, Unfollowed
from bot.branches.user_message import quoted
from bot.coding.one_shot import WriteUp
from bot.problem import Problem
from bot.sessions.entries import new_id
from bot.sessions.replay import replay
from bot.workspace.git.refs import pull_number
from bot.workspace.push.publisher import Diverged, Preview, Publisher
from bot.workspace.push.staging import UNATTRIBUTED, Authorship

_SLUG = 40  # characters
_MERGED = "Commits that others pushed to your branch were merged into your clone."


def new_git_branch(title: str) -> str:
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall("[a-z0-9]+", plain))
    slug = slug if len(slug) <= _SLUG else slug[: _SLUG + 1].rpartition("-")[0]
    return f"forkbot/{slug or 'change'}-{new_id()[:6]}"


async def preview(branch: Branch, aim: PushTarget) -> Preview:
    """For this and what follows, the caller holds the branch's `busy`."""
    with _telling_the_model(branch):
        return await _publisher(branch, aim).preview()


async def pack(
    branch: Branch,
    aim: PushTarget,
    words: WriteUp,
    title: str | None,
    replacement: str | None,
    authorship: Authorship = UNATTRIBUTED,
) -> tuple[str, tuple[str, ...]]:
    """Commit what is uncommitted. Returns the entry of what is ready to push, and any caveats."""
    with _telling_the_model(branch):
        parcel = await _publisher(branch, aim).pack(words.commit, authorship)
    for text in (*parcel.notes, *([_MERGED] if parcel.merged else [])):
        note(branch, text)
    packed = Packed(
        git_branch=aim.git_branch,
        base=parcel.base,
        commit=parcel.commit,
        new=parcel.new,
        ci_files=tuple(map(branch.secrets.mask, parcel.ci_files)),
        answer=branch.latest_number,
        words=words,
        title=title,
        replacement=replacement,
        merged=aim.merged,
        author=authorship.author,
    )
    entry = branch.record(packed)
    await branch.commit()
    return entry, parcel.notes


async def push(branch: Branch, entry: str) -> None:
    packed = branch.own(Packed)[entry]
    await _publisher(branch, PushTarget.of(packed)).push(packed.commit)
    branch.record(Pushed(packed=entry))
    note(branch, f"Your changes were committed, and pushed as {packed.git_branch}.")
    await branch.commit()


async def catch_up(branch: Branch) -> None:
    """Bring in what others have pushed, so that the agent sees what CI and reviewers saw."""
    if packed := last_pushed(branch):
        with suppress(Problem), _telling_the_model(branch):
            if await _publisher(branch, PushTarget.of(packed)).catch_up("Keep the work so far"):
                note(branch, _MERGED)


def note(branch: Branch, text: str) -> None:
    """Tell the model something about its files, with its next prompt. An undo takes it back."""
    if all(said.text != text for said in branch.pending_notes.values()):
        branch.accept(Accepted(speaker=None, text=text, background=True, belongs_to="files"))


@contextmanager
def _telling_the_model(branch: Branch) -> Iterator[None]:
    """It will be asked to mend what stood in the way."""
    try:
        yield
    except Diverged as diverged:
        note(
            branch,
            f"Others pushed to your branch. To take that in, run `git merge {diverged.ref}`.",
        )
        raise
    except Problem as problem:
        note(branch, f"Your work could not be made ready to push:\n{quoted(str(problem))}\n")
        raise


def _publisher(branch: Branch, aim: PushTarget) -> Publisher:
    return publisher(branch, files.workspace_of(branch), aim)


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
