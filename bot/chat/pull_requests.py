"""A thread's pull request: finds, opens and updates it, and credits the people behind it."""

import re
import string
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING

from bot.branches.adopt import since_replacement
from bot.branches.branch import Branch
from bot.branches.history import changes_at
from bot.branches.push import (
    PullJoined,
    PushTarget,
    addresses,
    is_theirs,
    last_pushed,
    starting_pull,
)
from bot.branches.records import (
    AcceptedMessage,
    AnswerChanges,
    CommitPacked,
    CommitPushed,
    PullClosed,
)
from bot.chat.events import Person
from bot.chat.job_records import JobQueued, PostAnswer, RunPrompt, RunShell
from bot.chat.proposals import closable_issues, is_unedited
from bot.chat.records import Following, Proposed
from bot.chat.thread import Thread
from bot.coding.one_shot import WriteUp
from bot.forge.forges import Forges
from bot.forge.items import PullRequest
from bot.git_urls import public_url
from bot.problem import Problem
from bot.render.forge_text import issues_closed, logins_mentioned
from bot.render.pull_request import description_in, pull_body, pull_title, with_credit
from bot.sessions.entries import BranchSummary
from bot.sessions.tree import EntryList
from bot.workspace.api import Authorship

if TYPE_CHECKING:
    from bot.forge.repository import Repository

_LONGEST_NAME = 80
_MOST_MENTIONS = 20  # that the forge is asked about for one push
_PUNCTUATION = set(string.punctuation) - set(".,'-_()")


@dataclass(frozen=True)
class PullState:
    """Where a thread's next push goes, and what is there already."""

    target: PushTarget
    is_new: bool = False
    """Whether the git branch needs a new name: there is none yet, or its pull request is over."""
    packed: CommitPacked | None = None
    """The commit that was last pushed to the git branch."""
    pull: PullRequest | None = None
    """The open pull request."""

    def without_proof(self) -> "PullState":
        return replace(self, pull=self.pull and replace(self.pull, proof=None))


@dataclass(frozen=True)
class PullEdits:
    """What a push changes in the text of an open pull request. None keeps what is there."""

    title: str | None = None
    description: str | None = None
    notes: tuple[str, ...] = ()
    """The reasons why a confirmed replacement is not made."""


class ThreadPulls:
    """Reads and changes one thread's pull request on the forge."""

    def __init__(self, forges: Forges, thread: Thread) -> None:
        self._forges = forges
        self._thread = thread
        self._branch = thread.branch
        url, self._push_url = addresses(thread.branch)
        self.pushed_to = public_url(self._push_url or url)
        self._repository = forges.repository(url)
        self._head = forges.repository(self._push_url or url)

    @property
    def on_forge(self) -> bool:
        """Whether the repository is on a forge, so that a pull request can be opened."""
        repository, head = self._repository, self._head
        return bool(repository and head and repository.settings is head.settings)

    @property
    def repository(self) -> "Repository":
        """The repository that has the thread's pull requests."""
        if self._repository is None:
            raise Problem("The settings no longer place this repository on a forge.")
        return self._repository

    async def fetch_state(self) -> PullState:
        """Return where the next push goes, from the log and from the pull request's state."""
        branch, unnamed = self._branch, f"forkbot/thread-{self._branch.name}"
        done = {each.packed for each in branch.own(CommitPushed).values()}
        tries = [
            each
            for entry, each in branch.own(CommitPacked).items()
            if entry in done or not is_theirs(branch, each.git_branch)
        ]
        packed = tries[-1] if tries else None
        if packed is None:
            return PullState(PushTarget(unnamed, await self._first_base()), is_new=True)
        pushed = self._last_pushed_to(packed.git_branch)
        followed = reversed(branch.own(Following).values())
        following = next((each for each in followed if each.git_branch == packed.git_branch), None)
        if not (self._repository and following):
            return PullState(PushTarget.of(packed), packed=pushed)
        pull = await self._repository.pull(following.number)
        if pull.state == "open":
            return PullState(
                replace(PushTarget.of(packed), base=pull.base), packed=pushed, pull=pull
            )
        merged = pull.commit if pull.state == "merged" else packed.merged
        return PullState(PushTarget(unnamed, pull.base, merged), is_new=True)

    async def join_starting_pull(self, asker: Person) -> PullState:
        """Return the state for a push to the pull request that the thread started from.

        The thread follows that one from now on. Raise a `Problem` if it cannot be pushed to.
        """
        number = starting_pull(self._branch)
        assert number
        if (own := (await self.fetch_state()).pull) and own.number != number:
            raise Problem(f"This thread has its own pull request #{own.number}. `!pr` updates it.")
        pull, instead = await self.repository.pull(number), "`!pr` opens a separate one."
        if pull.state != "open":
            raise Problem(f"Pull request #{number} is {pull.state}. {instead}")
        if pull.from_fork:
            raise Problem(f"The branch of pull request #{number} is in a fork. {instead}")
        if self._push_url:
            raise Problem(
                f"`push_url` keeps my pushes out of the repository of pull request #{number}. "
                f"{instead}"
            )
        follow_pull(self._thread, self.repository, pull, asker)
        target = PushTarget(pull.head, pull.base)
        return PullState(target, packed=self._last_pushed_to(pull.head), pull=pull)

    def closable_issues(self, title: str | None, pull: PullRequest | None) -> set[str]:
        """Return the issues that a text may close: those asked for, and those that `pull` closes.

        `title` is one that a person has given.
        """
        named = closable_issues(self._forges, self._branch, title or "")
        return named.union(issues_closed(pull.body) if pull else ())

    async def writers_mentioned(self, messages: str) -> list[str]:
        """Return the `@names` in commit messages that are teammates, and not code like `@cache`."""
        if not (self._repository and self._repository.has_credentials):
            return []
        logins = logins_mentioned(messages)[:_MOST_MENTIONS]
        return [f"@{login}" for login in logins if await self._repository.is_known_writer(login)]

    def edits_for(self, packed: CommitPacked, pull: PullRequest) -> PullEdits:
        """Return the edits that people asked for, except to text that changed after they saw it."""
        if packed.replacement is None:
            return PullEdits(title=packed.title)
        proposed, notes = self._branch.own(Proposed)[packed.replacement], []
        title, description, shown = proposed.title, proposed.description, proposed.updates
        assert shown
        if title and self._branch.secrets.mask(pull.title) not in (shown.title, title):
            title = ""
            notes.append("The title has changed since that was proposed, so I kept it.")
        present = description_in(pull.body)
        is_unchanged = present == shown.description and is_unedited(self._branch, pull)
        # After a crash, or at a second click, the replacement may be in place already.
        is_in_place = present == description_in(
            pull_body(description, [], "", "", self.closable_issues(packed.title, pull))
        )
        if description and not (is_unchanged or is_in_place):
            description = ""
            notes.append("The description has changed since that was proposed, so I kept it.")
        return PullEdits(title or None, description or None, tuple(notes))

    def manual_pull_url(self, packed: CommitPacked) -> str | None:
        """Return the page where a person can open the pull request, if forkbot has no token."""
        assert self._head
        head = self._head
        return (
            None
            if head.has_credentials
            else head.settings.new_pull_url(head.name, packed.git_branch)
        )

    async def open_or_update(
        self, packed: CommitPacked, pull: PullRequest | None, edits: PullEdits, asker: Person
    ) -> PullRequest:
        """Open the pull request, or make the edits to `pull`. Either way, follow it from now on."""
        repository, head = self._repository, self._head
        assert repository and head
        platform = self._thread.sender.platform
        askers = [*dict.fromkeys([*contributors(self._branch).values(), inert_name(asker.name)])]
        credit = askers, platform.name.capitalize(), platform.link(self._thread.place)
        closable = self.closable_issues(packed.title, pull)
        if pull is None:
            title = pull_title(packed.title or packed.words.title, closable)
            body = pull_body(packed.words.description, *credit, closable)
            pull = await repository.open_pull(
                head, packed.git_branch, base=packed.base, title=title, body=body
            )
        else:
            body = self._credited_body(pull, credit)
            if edits.description:
                body = pull_body(edits.description, *credit, closable)
            new_body = body if body not in ("", pull.body) else None
            if edits.title or new_body:
                new_title = pull_title(edits.title, closable) if edits.title else None
                pull = await repository.update_pull(pull.number, title=new_title, body=new_body)
        _follow(self._thread, repository, pull, packed.git_branch, asker, body)
        await self._branch.commit()
        return pull

    def _last_pushed_to(self, git_branch: str) -> CommitPacked | None:
        pushed = last_pushed(self._branch)
        return pushed if pushed and pushed.git_branch == git_branch else None

    def _credited_body(self, pull: PullRequest, credit: tuple[list[str], str, str]) -> str:
        """Return the body with its credit brought up to date, or "" to leave a person's alone."""
        for earlier in filter(None, (each.body for each in self._branch.own(Following).values())):
            body = with_credit(earlier, *credit)
            if pull.body in (earlier, body):  # a crash may have cut off the record of `body`
                return body
        return ""

    async def _first_base(self) -> str | None:
        """Return the git branch that the thread's first pull request should be merged into.

        Work that started from a pull request targets that one's head, if it is open and its head is
        in this repository. Otherwise the work targets that one's base.
        """
        base, number = self._branch.base, starting_pull(self._branch)
        assert base
        if number is None:
            return base.git_branch
        if self._repository is None:
            return None
        origin = await self._repository.pull(number)
        return origin.head if origin.state == "open" and not origin.from_fork else origin.base


def follow_pull(thread: Thread, repository: "Repository", pull: PullRequest, asker: Person) -> None:
    """Have a thread follow the pull request that it started from. A fix then goes to its branch."""
    git_branch = None if pull.from_fork else pull.head
    with thread.branch.log.together():
        thread.branch.record(PullJoined(number=pull.number, git_branch=git_branch, base=pull.base))
        _follow(thread, repository, pull, git_branch or "", asker, body="")


def _follow(
    thread: Thread,
    repository: "Repository",
    pull: PullRequest,
    git_branch: str,
    asker: Person,
    body: str,
) -> None:
    branch = thread.branch
    following = Following(
        platform=thread.sender.platform.name,
        place=thread.place,
        repo=branch.target.repo or "",
        repository=repository.url,
        url=pull.url,
        number=pull.number,
        git_branch=git_branch,
        asker=asker.mention or "",
        body=body,
    )
    over = [each.pull for each in branch.own(PullClosed).values()]
    closings = sum(key.startswith(following.name) for key in over)
    branch.record(following.model_copy(update={"closings": closings}))


# What the log says about a push


def files_unchanged_since(branch: Branch, answer: str) -> bool:
    """Return whether the source files are as they were at the answer with this entry."""
    then, now = changes_at(branch, answer), branch.path.latest(AnswerChanges)
    # The latest answer's own files may still be on their way to the disk.
    return branch.latest_answer == answer or bool(then and now and then.tree == now.tree)


def require_unpushed(branch: Branch, entry: str) -> None:
    """Raise a `Problem` unless the packed commit with this entry is still waiting to be pushed."""
    if CommitPushed(packed=entry) in branch.own(CommitPushed).values():
        raise Problem("That is already pushed.")
    if next(reversed(branch.own(CommitPacked)), None) != entry:
        raise Problem("A later `!pr` has taken the place of that one.")
    if entry not in branch.path.records(CommitPacked):
        raise Problem("That work has been undone. `!pr` takes the files as they are now.")


def people_since_last_push(branch: Branch) -> list[Person]:
    """Return all whose prompts, commands and adoptions went into the work since the last push."""
    last = next(reversed(branch.own(CommitPushed)), None)
    since = EntryList(takewhile(lambda entry: entry.id != last, reversed(branch.own_entries)))
    recent = since.records(JobQueued)
    return [
        queued.asker.person
        for key, queued in branch.own(JobQueued).items()
        if (isinstance(queued.job, RunPrompt) and queued.job.prompt in since.sources)
        or (isinstance(queued.job, RunShell | PostAnswer) and key in recent)
    ]


def earlier_write_up(branch: Branch) -> WriteUp | None:
    """Return the write-up of an earlier try, if the work has not gone on since."""
    packed = branch.own_entries.latest(CommitPacked)
    return packed.words if packed and packed.answer == branch.latest_number else None


def proposal_to_open(branch: Branch, confirmed: str | None) -> Proposed | None:
    """Return the proposal whose title and description a new pull request gets.

    That is the confirmed proposal, or else the latest one, if the files have not changed since.
    """
    proposed = branch.own(Proposed)[confirmed] if confirmed else branch.path.latest(Proposed)
    # A proposal that may have been for an earlier pull request describes only an update of that.
    if proposed and proposed.run and (proposed.opens or not branch.own(Following)):
        answer = branch.answer_to(proposed.run)
        return proposed if answer and files_unchanged_since(branch, answer) else None
    return None


# Authors and credit


async def commit_authorship(forges: Forges, branch: Branch) -> Authorship:
    """Return the author and the trailers for the branch's new commits.

    CLA checks fail on a co-author whose address belongs to no account. So only the people whose
    address the operator has given are co-authors.
    """
    url, _ = addresses(branch)
    known = forges.co_authors(url)
    trailers = (
        f"Co-authored-by: {known[person]}" if person in known else f"Requested-by: {name}"
        for person, name in contributors(branch).items()
    )
    author = await forges.commit_author(url)
    former = {packed.author for packed in branch.own(CommitPacked).values()} - {author}
    return Authorship(author, (*dict.fromkeys(trailers),), (*filter(None, former),))


def contributors(branch: Branch) -> dict[str, str]:
    """Return the names of all whose prompts and `!sh` commands led to the files, by their ids."""
    sources = _contributing_entries(branch)
    return {
        said.speaker_id or said.speaker: inert_name(branch.secrets.mask(said.speaker))
        for entry, said in branch.log.tree.everything.records(AcceptedMessage).items()
        if entry in sources and said.speaker and (not said.background or _is_shell_command(said))
    }


def inert_name(name: str) -> str:
    """Return a name that git and the forges read nothing into.

    People choose their names, and one could be `[skip ci]`, `fixes #1` or `@everyone`.
    """
    name = re.sub(r"(?<=\S)@\S+\.\S+", "", name)  # some give their email address as their name
    kept = "".join(c if c.isprintable() and c not in _PUNCTUATION else " " for c in name)
    words = re.sub(r"(?i)\b(GH)-(?=\d)", r"\1 ", kept).split()
    return " ".join(words)[:_LONGEST_NAME].strip() or "someone"


def _contributing_entries(branch: Branch) -> set[str]:
    """Return the entries that the model was given on the branch, or in a fork that it adopted."""
    tree, sources, visited = branch.log.tree, set[str](), set[str]()
    paths = [[*branch.path]]
    while paths:
        lasting = since_replacement(paths.pop())
        sources |= EntryList(lasting).sources
        # A later adoption of a fork drops what the fork has undone, so only the last one counts.
        for answer in (entry.from_id for entry in lasting if isinstance(entry, BranchSummary)):
            if (fork := tree.entries[answer].branch) not in visited:
                visited.add(fork)
                paths.append(tree.path_to(answer))
    return sources


def _is_shell_command(said: AcceptedMessage) -> bool:
    return said.origin is not None and said.text.startswith("!sh ")
