"""Pushes a branch's work to the remote, and tells the model of it.

The work goes to a `forkbot/…` branch or, if a person asks for that, to the branch of the pull
request that the session started from.

Pushes and pull requests are facts about the outside, which no undo takes back. So their status is
worked out from the log, and stated again whenever the conversation lacks it or has an older one.
"""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import anyio

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.records import AcceptedMessage, CommitPacked, CommitPushed, PullClosed, PullOpened
from bot.branches.user_message import quoted
from bot.coding.one_shot import WriteUp
from bot.git_urls import public_url, pull_number, pull_ref
from bot.problem import Problem
from bot.sessions.entries import Record, new_id
from bot.sessions.replay import replay
from bot.workspace.api import (
    UNATTRIBUTED,
    Authorship,
    Destination,
    Diverged,
    PreparedPush,
    Preview,
    PushRequest,
)

_SLUG = 40  # characters
_OBSERVE_SECONDS = 30
_HEADING = "On the remote:"
_NEVER_REWRITE = "That branch is never forced, so do not rebase or amend its commits."
_MERGED = "Commits that others pushed to your branch were merged into your clone."


class PullJoined(Record):
    """Records that the thread follows the pull request that it started from."""

    kind = "pull_joined"
    number: int
    git_branch: str | None
    """The pull request's branch, which is not the thread's own. None if it is in a fork."""
    base: str


class PullHeadSeen(Record):
    """Records a head of the pull request that the thread started from, which its clone may have."""

    kind = "pull_head_seen"
    commit: str


@dataclass(frozen=True)
class PushTarget:
    """The remote branch to push to, and the branch that the work is for."""

    git_branch: str
    base: str | None
    merged: str | None = None
    """The head of the thread's earlier pull request, which was merged."""
    only_adds: bool = False
    """Whether the push must keep the thread's own earlier commits."""

    @classmethod
    def of(cls, packed: CommitPacked) -> "PushTarget":
        return cls(packed.git_branch, packed.base, packed.merged)


def addresses(branch: Branch) -> tuple[str, str | None]:
    """Return the repository's address, and that of any fork to push to."""
    base, name = branch.base, branch.target.repo
    if base is None:
        raise Problem("There is nothing to push yet. Ask me for a change first.")
    repo = branch.repo
    if repo is None or public_url(repo.url) != base.url:
        raise Problem(
            f"The settings no longer give `{name}` as {base.url}, so I will not push there. "
            "`!diff` has the change as a patch."
        )
    return repo.url, repo.push_url


def last_pushed(branch: Branch) -> CommitPacked | None:
    """Return the record of the branch's last push, if it has made one."""
    pushed = branch.own_entries.latest(CommitPushed)
    return branch.own(CommitPacked)[pushed.packed] if pushed else None


def joined_pull(branch: Branch, number: int) -> PullJoined | None:
    """Return the record of a pull request that the thread follows and did not open."""
    joined = branch.own_entries.latest(PullJoined)
    return joined if joined and joined.number == number else None


def is_theirs(branch: Branch, git_branch: str) -> bool:
    """Return whether a remote branch is that of the pull request that the thread started from."""
    return any(each.git_branch == git_branch for each in branch.own(PullJoined).values())


def new_git_branch(title: str) -> str:
    """Return a new name for a remote branch, made from a title."""
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall("[a-z0-9]+", plain))
    slug = slug if len(slug) <= _SLUG else slug[: _SLUG + 1].rpartition("-")[0]
    return f"forkbot/{slug or 'change'}-{new_id()[:6]}"


async def preview(branch: Branch, target: PushTarget) -> Preview:
    """Describe what a push would publish. The caller holds `branch.busy`."""
    workspace = await files.recovered_workspace(branch)
    with _telling_the_model(branch):
        return await workspace.preview_push(_request(branch, target))


async def prepare_push(
    branch: Branch,
    target: PushTarget,
    words: WriteUp,
    title: str | None,
    replacement: str | None,
    authorship: Authorship = UNATTRIBUTED,
) -> tuple[str, PreparedPush]:
    """Commit what is uncommitted, and return what is ready to push, with its entry.

    The caller holds `branch.busy`.
    """
    with _telling_the_model(branch):
        workspace, request = await files.recovered_workspace(branch), _request(branch, target)
        prepared = await workspace.prepare_push(request, words.commit, authorship)
    for text in (*prepared.notes, *([_MERGED] if prepared.merged else [])):
        note_for_model(branch, text)
    packed = CommitPacked(
        git_branch=target.git_branch,
        base=prepared.base,
        commit=prepared.commit,
        new=prepared.new,
        ci_files=prepared.ci_files,
        answer=branch.latest_number,
        words=words,
        title=title,
        replacement=replacement,
        merged=target.merged,
        author=authorship.author,
    )
    entry = branch.record(packed)
    await branch.commit()
    await files.save_unless_kept(branch)  # the clone has a new commit
    return entry, prepared


async def push(branch: Branch, entry: str) -> None:
    """Push what `prepare_push` recorded in this entry. The caller holds `branch.busy`."""
    packed = branch.own(CommitPacked)[entry]
    workspace = await files.recovered_workspace(branch)
    await workspace.push(request_of(branch, packed), packed.commit)
    branch.record(CommitPushed(packed=entry))
    note_for_model(branch, f"Your changes were committed, and pushed as {packed.git_branch}.")
    await branch.commit()


async def catch_up(branch: Branch) -> None:
    """Bring in what others have pushed, so that the agent sees what CI and reviewers saw."""
    if target := _followed_target(branch):
        with suppress(Problem), _telling_the_model(branch):
            workspace, request = await files.recovered_workspace(branch), _request(branch, target)
            if await workspace.merge_pushed(request, "Keep the work so far"):
                note_for_model(branch, _MERGED)
                await files.save_unless_kept(branch)


async def observe_remote(branch: Branch) -> None:
    """Record the commits that others have pushed to the branch, when the agent fetches.

    The agent may merge one. If someone then removes it by a force-push, no push may bring it back.
    """
    with anyio.move_on_after(_OBSERVE_SECONDS), suppress(Problem):
        if (target := _followed_target(branch)) and branch.workspace:
            await branch.workspace.observe_remote(_request(branch, target))
        if number := starting_pull(branch):
            url, _ = addresses(branch)
            head = await branch.services.workspaces.fetch(url, pull_ref(number))
            record_pull_head(branch, number, head.commit)


def record_pull_head(branch: Branch, number: int, commit: str) -> None:
    """Note a pull request's head that the agent gets, in case the thread later pushes there."""
    if number == starting_pull(branch) and commit not in _pull_heads(branch):
        branch.record(PullHeadSeen(commit=commit))


def _pull_heads(branch: Branch) -> tuple[str, ...]:
    seen = branch.inherited_entries.records(PullHeadSeen) | branch.own(PullHeadSeen)
    return tuple(each.commit for each in seen.values())


def _followed_target(branch: Branch) -> PushTarget | None:
    """Return the remote branch of the last push, or else that of a pull request that was joined."""
    if packed := last_pushed(branch):
        return PushTarget.of(packed)
    joined = branch.own_entries.latest(PullJoined)
    return PushTarget(joined.git_branch, joined.base) if joined and joined.git_branch else None


def note_for_model(branch: Branch, text: str) -> None:
    """Tell the model something about its files, with its next prompt. An undo takes it back."""
    if all(said.text != text for said in branch.pending_notes.values()):
        branch.accept(AcceptedMessage(speaker=None, text=text, background=True, belongs_to="files"))


def request_of(branch: Branch, packed: CommitPacked) -> PushRequest:
    """Return what a workspace must know of the remote branch that a packed commit is for."""
    return _request(branch, PushTarget.of(packed))


def _request(branch: Branch, target: PushTarget) -> PushRequest:
    url, push_url = addresses(branch)
    theirs = is_theirs(branch, target.git_branch)
    destination = Destination(
        url,
        None if theirs else push_url,
        target.git_branch,
        target.base,
        target.merged,
        is_theirs=theirs,
        only_adds=target.only_adds,
        earlier_tips=_pull_heads(branch) if theirs else (),
    )
    ours = frozenset(
        commit for packed in branch.own(CommitPacked).values() for commit in packed.new
    )
    return PushRequest(destination, ours, tuple(branch.secrets.values))


@contextmanager
def _telling_the_model(branch: Branch) -> Iterator[None]:
    """Leave the model a note about a failure, since people will ask it to mend the cause."""
    try:
        yield
    except Diverged as diverged:
        note_for_model(
            branch,
            f"Others pushed to your branch. To take that in, run `git merge {diverged.ref}`.",
        )
        raise
    except Problem as problem:
        note_for_model(
            branch, f"Your work could not be made ready to push:\n{quoted(str(problem))}\n"
        )
        raise


def push_status(branch: Branch) -> str | None:
    """Return where the branch's pushes and pull request stand, or None if it has neither."""
    pushed = last_pushed(branch)
    if pushed is None:
        sentences = [*_other_pull_requests(branch)]
        return " ".join([_HEADING, *sentences]) if sentences else None

    pull = branch.own_entries.latest(PullOpened)
    if pull is None or pull.git_branch != pushed.git_branch:
        status = f"This thread's work was pushed as {pushed.git_branch}."
    elif ending := _ending(branch, pull):
        return f"{_HEADING} Your pull request #{pull.number} was {ending}. A push opens a new one."
    elif is_theirs(branch, pull.git_branch):
        status = (
            f"This thread pushes to {pull.git_branch}, the branch of pull request #{pull.number} "
            f"({pull.url}), which is not its own. {_NEVER_REWRITE} `forkbot propose-pr` with no "
            "arguments adds your work to it."
        )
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
    """Return `push_status`, unless it is the latest one in the model's conversation."""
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
    endings = [each for each in branch.own(PullClosed).values() if f" {pull.url} " in each.pull]
    return endings[-1].how if len(endings) > pull.closings else None


def _other_pull_requests(branch: Branch) -> list[str]:
    """Describe the pull requests that the model could mistake for the branch's own."""
    sentences = []
    if number := starting_pull(branch):
        sentences.append(
            f"This thread started from pull request #{number}, and you cannot push to it or edit "
            "it. `forkbot propose-pr` asks for a separate pull request with your own changes. "
            f"A person can have them pushed to the branch of #{number} instead, with `!push`. "
            f"{_NEVER_REWRITE}"
        )
    ancestor = branch
    while ancestor.forked:
        ancestor = branch.in_same_session(ancestor.forked.parent)
        pull = ancestor.own_entries.latest(PullOpened)
        if pull and pull.number != number:
            sentences.append(
                "This thread is a fork, and has no pull request of its own. "
                f"Pull request #{pull.number} belongs to a thread that it was forked from."
            )
            break
    return sentences
