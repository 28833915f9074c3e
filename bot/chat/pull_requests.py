"""Who a thread's commits are by, and who is credited in them and in the pull request.

A thread's pull request on GitHub: which one it is, and opening or updating it.

What a thread's log says about a push: whose work it is, and whether a button still means it.

`!pr` and its buttons: from a person's wish to a pushed branch and a pull request.
"""

import re
import string
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile

from bot.agent.signal import CancelSignal
from bot.branches import push as publish
from bot.branches.adopt import since_replacement
from bot.branches.branch import Branch
from bot.branches.history import changes_at
from bot.branches.push import starting_pull
from bot.branches.push_target import PushTarget, addresses, last_pushed
from bot.branches.records import Accepted, Changed, Packed, Pushed, Unfollowed
from bot.branches.titles import write_up
from bot.chat.context import ChatContext
from bot.chat.events import Person
from bot.chat.job_records import JobQueued, PostAnswer, PushCommits, RunPrompt, RunShell
from bot.chat.jobs import GIVEN_UP, Job
from bot.chat.platform import Urgency
from bot.chat.proposals import is_unedited, offer_description
from bot.chat.records import Following, Proposed, PushEnded
from bot.chat.thread import Thread
from bot.coding.one_shot import WriteUp
from bot.forge.github.repository import GitHub
from bot.forge.items import Pull
from bot.problem import Problem, explain
from bot.render.page import Button, Page
from bot.render.phrases import naming
from bot.render.pull_request import description_in, pull_body, pull_title, with_credit
from bot.render.text.blocks import Link, Text, masked, parts_of
from bot.render.text.markdown import parse_plain
from bot.sessions.entries import BranchSummary
from bot.sessions.tree import EntryList
from bot.workspace.git.remote import public_url
from bot.workspace.push.staging import Authorship

_LONGEST_NAME = 80
_PUNCTUATION = set(string.punctuation) - set(".,'-_()")


async def authorship(github: GitHub, branch: Branch) -> Authorship:
    """Return the author and the trailers for the branch's new commits.

    CLA checks fail on a co-author whose address belongs to no account. So only the people whose
    address the operator has given are co-authors.
    """
    url, _ = addresses(branch)
    known = github.settings.co_authors
    trailers = (
        f"Co-authored-by: {known[person]}" if person in known else f"Requested-by: {name}"
        for person, name in contributors(branch).items()
    )
    author = await github.commit_author(url)
    former = {packed.author for packed in branch.own(Packed).values()} - {author}
    return Authorship(author, (*dict.fromkeys(trailers),), (*filter(None, former),))


def contributors(branch: Branch) -> dict[str, str]:
    """Return the names of all whose prompts and `!sh` commands led to the files, by their ids."""
    sources = _sources(branch)
    return {
        said.speaker_id or said.speaker: plain_name(branch.secrets.mask(said.speaker))
        for entry, said in branch.log.tree.everything.records(Accepted).items()
        if entry in sources and said.speaker and (not said.background or _is_command(said))
    }


def plain_name(name: str) -> str:
    """Return a name that git and GitHub read nothing into.

    People choose their names, and one could be `[skip ci]`, `fixes #1` or `@everyone`.
    """
    name = re.sub(r"(?<=\S)@\S+\.\S+", "", name)  # some give their email address as their name
    kept = "".join(c if c.isprintable() and c not in _PUNCTUATION else " " for c in name)
    words = re.sub(r"(?i)\b(GH)-(?=\d)", r"\1 ", kept).split()
    return " ".join(words)[:_LONGEST_NAME].strip() or "someone"


def _sources(branch: Branch) -> set[str]:
    """Return the entries that the model was given on the branch, or in a fork that it adopted."""
    tree, sources, visited = branch.log.tree, set[str](), set[str]()
    paths = [[*branch.path]]
    while paths:
        lasting = since_replacement(paths.pop())
        sources |= EntryList(lasting).sources
        # Adopting a fork again takes back what it has undone since, so only the last time counts.
        for answer in (entry.from_id for entry in lasting if isinstance(entry, BranchSummary)):
            if (fork := tree.entries[answer].branch) not in visited:
                visited.add(fork)
                paths.append(tree.path_to(answer))
    return sources


def _is_command(said: Accepted) -> bool:
    return said.origin is not None and said.text.startswith("!sh ")


@dataclass(frozen=True)
class PullState:
    aim: PushTarget
    is_new: bool = False
    """The branch has no name yet: there has been none, or its pull request is over."""
    packed: Packed | None = None
    """What was last pushed to it."""
    pull: Pull | None = None


@dataclass(frozen=True)
class Edits:
    """What a push changes in the text of an open pull request. None keeps what is there."""

    title: str | None = None
    description: str | None = None
    notes: tuple[str, ...] = ()
    """Why a confirmed replacement is not made."""


class Pulls:
    def __init__(self, desk: ChatContext, thread: Thread) -> None:
        self._desk = desk
        self._thread = thread
        self._branch = thread.branch
        self._url, push_url = addresses(thread.branch)
        self.pushed_to = public_url(push_url or self._url)
        self._repository = desk.github.repository(self._url)
        self._head = desk.github.repository(push_url or self._url)

    @property
    def on_github(self) -> bool:
        return bool(self._repository and self._head)

    async def whereabouts(self) -> PullState:
        branch, unnamed = self._branch, f"forkbot/thread-{self._branch.name}"
        packed = branch.own_entries.latest(Packed)
        following = branch.own_entries.latest(Following)
        if packed is None:
            return PullState(PushTarget(unnamed, await self._first_base()), is_new=True)
        pushed = last_pushed(branch)
        pushed = pushed if pushed and pushed.git_branch == packed.git_branch else None
        if not (self._repository and following and following.git_branch == packed.git_branch):
            return PullState(PushTarget.of(packed), packed=pushed)
        pull = await self._repository.pull(following.number)
        if pull.state == "open":
            return PullState(
                replace(PushTarget.of(packed), base=pull.base), packed=pushed, pull=pull
            )
        merged = pull.commit if pull.state == "merged" else packed.merged
        return PullState(PushTarget(unnamed, pull.base, merged), is_new=True)

    def edits(self, packed: Packed, pull: Pull) -> Edits:
        """Return what people asked to change, but for a text that has changed since they saw it."""
        if packed.replacement is None:
            return Edits(title=packed.title)
        proposed, notes = self._branch.own(Proposed)[packed.replacement], []
        title, description, shown = proposed.title, proposed.description, proposed.updates
        assert shown
        if title and self._branch.secrets.mask(pull.title) not in (shown.title, title):
            title = ""
            notes.append("The title has changed since that was proposed, so I kept it.")
        present = description_in(pull.body)
        is_as_shown = present == shown.description and is_unedited(self._branch, pull)
        # After a crash, or at a second click, the replacement may be in place already.
        is_in_place = present == description_in(pull_body(description, [], "", ""))
        if description and not (is_as_shown or is_in_place):
            description = ""
            notes.append("The description has changed since that was proposed, so I kept it.")
        return Edits(title or None, description or None, tuple(notes))

    def manual_form(self, packed: Packed) -> str | None:
        """Return the page where a person can open the pull request, if forkbot has no token."""
        assert self._head
        has_token = self._desk.github.has_token
        return None if has_token else f"{self._head.url}/pull/new/{packed.git_branch}"

    async def open_or_update(
        self, packed: Packed, pull: Pull | None, edits: Edits, asker: Person
    ) -> Pull:
        """Open the pull request, or make the edits to `pull`. Either way, follow it from now on."""
        repository, head = self._repository, self._head
        assert repository and head
        platform = self._desk.platform
        askers = [*dict.fromkeys([*contributors(self._branch).values(), plain_name(asker.name)])]
        credit = askers, platform.name.capitalize(), platform.link(self._thread.place)
        if pull is None:
            title = pull_title(packed.title or packed.words.title)
            body = pull_body(packed.words.description, *credit)
            pull = await repository.open_pull(
                head, packed.git_branch, base=packed.base, title=title, body=body
            )
        else:
            body = self._next_body(pull, edits, credit)
            new_body = body if body not in ("", pull.body) else None
            if edits.title or new_body:
                new_title = pull_title(edits.title) if edits.title else None
                pull = await repository.update_pull(pull.number, title=new_title, body=new_body)
        following = Following(
            platform=platform.name,
            place=self._thread.place,
            repo=self._branch.target.repo or "",
            repository=repository.url,
            url=pull.url,
            number=pull.number,
            git_branch=packed.git_branch,
            asker=asker.id,
            body=body,
        )
        over = [each.pull for each in self._branch.own(Unfollowed).values()]
        closings = sum(key.startswith(following.name) for key in over)
        self._branch.record(following.model_copy(update={"closings": closings}))
        await self._branch.commit()
        return pull

    def _next_body(self, pull: Pull, edits: Edits, credit: tuple[list[str], str, str]) -> str:
        """Return the body that the pull request should have, or "" to leave a person's alone."""
        if edits.description:
            return pull_body(edits.description, *credit)
        for earlier in filter(None, (each.body for each in self._branch.own(Following).values())):
            body = with_credit(earlier, *credit)
            if pull.body in (earlier, body):  # a crash may have cut off the record of `body`
                return body
        return ""

    async def _first_base(self) -> str | None:
        """Work that goes on from a pull request is for that one's branch, if it is ours to name."""
        base, number = self._branch.base, starting_pull(self._branch)
        assert base
        if number is None:
            return base.git_branch
        if self._repository is None:
            return None
        origin = await self._repository.pull(number)
        return origin.head if origin.state == "open" and not origin.from_fork else origin.base


def is_as_at(branch: Branch, answer: str) -> bool:
    """Whether the source files are as they were at an answer."""
    then, now = changes_at(branch, answer), branch.path.latest(Changed)
    # The latest answer's own files may still be on their way to the disk.
    return branch.latest_answer == answer or bool(then and now and then.tree == now.tree)


def require_unpushed(branch: Branch, entry: str) -> None:
    if Pushed(packed=entry) in branch.own(Pushed).values():
        raise Problem("That is already pushed.")
    if next(reversed(branch.own(Packed)), None) != entry:
        raise Problem("A later `!pr` has taken the place of that one.")
    if entry not in branch.path.records(Packed):
        raise Problem("That work has been undone. `!pr` takes the files as they are now.")


def had_a_say(branch: Branch) -> list[Person]:
    """All whose prompts, commands and adoptions have gone into the work since the last push."""
    last = next(reversed(branch.own(Pushed)), None)
    since = EntryList(takewhile(lambda entry: entry.id != last, reversed(branch.own_entries)))
    recent = since.records(JobQueued)
    return [
        owed.asker.person
        for key, owed in branch.own(JobQueued).items()
        if (isinstance(owed.job, RunPrompt) and owed.job.prompt in since.sources)
        or (isinstance(owed.job, RunShell | PostAnswer) and key in recent)
    ]


def earlier_words(branch: Branch) -> WriteUp | None:
    """Return the write-up of an earlier try, if the work has not gone on since."""
    packed = branch.own_entries.latest(Packed)
    return packed.words if packed and packed.answer == branch.latest_number else None


def proposal_to_open(branch: Branch, confirmed: str | None) -> Proposed | None:
    """Return the proposal whose words a new pull request gets.

    That is the confirmed one, or else the latest if the files have not changed since.
    """
    proposed = branch.own(Proposed)[confirmed] if confirmed else branch.path.latest(Proposed)
    # Words that may have been meant for an earlier pull request describe only an update of it.
    if proposed and proposed.run and (proposed.opens or not branch.own(Following)):
        answer = branch.answer_to(proposed.run)
        return proposed if answer and is_as_at(branch, answer) else None
    return None


_OVER = "Its pull request is over. `!pr` opens another."
_AGAIN = "`!pr` tries again."
_PUT_OFF = "forkbot was shut down. I push once it is back."


@dataclass
class _Bulletin:
    """One post that says what is going on, and then how it ended."""

    shown: list[Page]
    urgency: Urgency = Urgency.PROGRESS

    def pages(self) -> list[Page]:
        return self.shown


class PushJob:
    """Each step can be done again, so one that a crash cut off simply starts over."""

    def __init__(
        self, desk: ChatContext, thread: Thread, duty: Job[PushCommits], signal: CancelSignal
    ) -> None:
        self._desk = desk
        self._thread = thread
        self._branch = thread.branch
        self._duty = duty
        self._asker = duty.act.author
        self._signal = signal

    async def carry_out(self) -> None:
        thread, duty = self._thread, self._duty
        bulletin = _Bulletin(self._pages(f"⏳ Pushing for {self._asker.name}…"))
        thread.stage.watcher, outcome = duty.act, self._earlier_outcome()
        with thread.stage.live_posts(bulletin, duty, duty.id):
            try:
                outcome = outcome or await self._try()
            finally:
                del thread.pushes[duty.id]
                duty.is_put_off = not outcome
            bulletin.shown = outcome or self._pages(_PUT_OFF)
            bulletin.urgency = Urgency.FINAL

    def _earlier_outcome(self) -> list[Page] | None:
        endings = self._branch.own(PushEnded).values()
        return next(([*each.pages] for each in endings if each.name == self._duty.name), None)

    async def _try(self) -> list[Page] | None:
        """None if a shutdown has put it off."""
        outcome = None
        if self._desk.closing or self._duty.stop_note:
            self._signal.cancel()
        try:
            with self._signal.scope():
                await self._thread.stage.caught_up.wait()
                await self._thread.agenda.wait_for_edits()
                async with self._branch.busy:
                    outcome = await self._step()
        except Exception as error:
            outcome = self._pages(f"⚠️ I did not push. {explain(error)}")
        if outcome is None and ((note := self._duty.stop_note) or not self._desk.closing):
            outcome = self._pages(f"The push was stopped, though it may have landed. {note or ''}")
        if outcome:
            with suppress(Problem):
                self._branch.record(PushEnded(name=self._duty.name, pages=tuple(outcome)))
        return outcome

    async def _step(self) -> list[Page]:
        job, pulls = self._duty.job, Pulls(self._desk, self._thread)
        if not self._duty.try_again():
            raise Problem(GIVEN_UP)
        if job.answer and not is_as_at(self._branch, job.answer):
            raise Problem(
                "The files have changed since that was asked for. `!pr` takes them as they are."
            )
        where = await pulls.whereabouts()
        if job.confirmed:  # the very commit whose files were named, whatever has changed since
            if where.aim.git_branch != self._branch.own(Packed)[job.confirmed].git_branch:
                raise Problem(_OVER)
            return await self._push(pulls, where, job.confirmed)
        updates = self._branch.own(Proposed)[job.proposal].updates if job.proposal else None
        if updates and not (where.pull and where.pull.number == updates.number):
            raise Problem(_OVER)
        if job.fixes and (obstacle := self._against_pushing_a_fix(where)):
            button = Button("Pull request", f"pr:{self._branch.latest_answer}")
            return self._pages(f"{obstacle}, so I have not pushed it.", button)
        return await self._publish(pulls, where)

    def _against_pushing_a_fix(self, where: PullState) -> str | None:
        if where.pull is None or where.pull.number != self._duty.job.fixes:
            return "The pull request for that fix is over"
        if not all(map(self._desk.access.trusts, had_a_say(self._branch))):
            return "Someone who may not push had a say in this work"
        return None

    async def _publish(self, pulls: Pulls, where: PullState) -> list[Page]:
        branch, job = self._branch, self._duty.job
        title, replacement = job.title, job.proposal if job.replaces else None
        preview = await publish.preview(branch, where.aim)
        if preview.published and where.packed:
            packed = where.packed.model_copy(update={"title": title, "replacement": replacement})
            return await self._announce(pulls, where, packed, preview.notes, pushed=False)

        authors = await authorship(self._desk.github, branch)
        words = await self._words(where, preview.summary)
        if title:
            commit = title if where.is_new else words.commit
            words = words.model_copy(update={"title": title, "commit": commit})
        name = publish.new_git_branch(words.title) if where.is_new else where.aim.git_branch
        aim = replace(where.aim, git_branch=name, base=preview.base)
        entry, notes = await publish.pack(branch, aim, words, title, replacement, authors)
        notes = (*dict.fromkeys([*preview.notes, *notes]),)
        if ci_files := branch.own(Packed)[entry].ci_files:
            question = (
                f"Nothing is pushed yet. This changes CI configuration: {naming(ci_files)}. "
                "Once pushed, it runs with the repository's secrets. `!diff` shows the change."
            )
            return self._pages(question, Button("Push it", f"push:{entry}"), notes=notes)
        return await self._push(pulls, where, entry, notes)

    async def _words(self, where: PullState, change: str) -> WriteUp:
        """Return the write-up. What the agent proposed for a new pull request takes precedence."""
        branch, given = self._branch, {}
        if where.pull is None and (proposed := proposal_to_open(branch, self._duty.job.proposal)):
            title, description = proposed.title, proposed.description
            if title and description:
                return WriteUp(title=title, commit=title, description=description)
            given = {"title": title, "commit": title} if title else {}
            given |= {"description": description} if description else {}
        last = where.packed.words if where.packed else None
        words = earlier_words(branch) or await write_up(branch, self._asker.id, change, last)
        return words.model_copy(update=given)

    async def _push(
        self, pulls: Pulls, where: PullState, entry: str, notes: Sequence[str] = ()
    ) -> list[Page]:
        await publish.push(self._branch, entry)
        packed = self._branch.own(Packed)[entry]
        return await self._announce(pulls, where, packed, notes, pushed=True)

    async def _announce(
        self,
        pulls: Pulls,
        where: PullState,
        packed: Packed,
        notes: Sequence[str],
        *,
        pushed: bool,
    ) -> list[Page]:
        who, name = self._asker.name, f"`{packed.git_branch}`"
        done = f"{who} pushed {name} to" if pushed else f"Nothing is new. {name} is on"
        done += f" `{pulls.pushed_to}`."
        if not pulls.on_github:
            return self._pages(done, notes=notes)
        if form := pulls.manual_form(packed):
            lack = "forkbot has no `GITHUB_TOKEN`. The operator can set one, or you can "
            link = Link("open the pull request yourself", form)
            text = (f"⚠️ {done} But it has no pull request. {lack}", link, f".\n{_AGAIN}")
            return self._pages(text, notes=notes)
        edits = pulls.edits(packed, where.pull) if where.pull else Edits()
        try:
            pull = await pulls.open_or_update(packed, where.pull, edits, self._asker)
        except Exception as error:
            lack = "its pull request was not updated" if where.pull else "it has no pull request"
            return self._pages(f"⚠️ {done} But {lack}. {explain(error)}\n{_AGAIN}", notes=notes)
        what = (f"pull request #{pull.number}: ", Link(pull.title, pull.url))
        if where.pull is None:
            return self._pages((f"{who} opened {'draft ' * pull.draft}", *what), notes=notes)
        is_updated = pushed or edits.title or edits.description
        told = (f"{who} updated " if is_updated else "Nothing is new for ", *what)
        notes, description = (*notes, *edits.notes), packed.words.description
        if self._has_new_description(where, packed) and (
            offer := offer_description(self._branch, pull, description)
        ):
            blocks, button = offer
            lead = parse_plain(self._with_notes(told, notes))
            return self._desk.outbox.pages_of([*lead, *blocks], button)
        return self._pages(told, notes=notes)

    def _has_new_description(self, where: PullState, packed: Packed) -> bool:
        """Return whether to offer the push's write-up. One who confirmed a proposal has chosen."""
        if self._duty.job.proposal or packed.replacement or where.packed is None:
            return False
        return packed.words.description != where.packed.words.description

    def _pages(self, text: Text, *buttons: Button, notes: Sequence[str] = ()) -> list[Page]:
        return self._desk.outbox.pages(self._with_notes(text, notes), *buttons)

    def _with_notes(self, text: Text, notes: Sequence[str]) -> Text:
        whole = (*parts_of(text), *(f"\n{note}" for note in notes))
        return masked(whole, self._branch.secrets.mask)
