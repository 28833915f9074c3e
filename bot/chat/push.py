"""The job handler for `!pr` and its buttons: it pushes, and opens or updates a pull request."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from bot.branches import push as publish
from bot.branches.records import Packed
from bot.branches.titles import write_up
from bot.chat.access import Access
from bot.chat.job_records import PushCommits
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.platform import Urgency
from bot.chat.proposals import offer_description
from bot.chat.pull_requests import (
    Edits,
    Pulls,
    PullState,
    authorship,
    earlier_words,
    had_a_say,
    is_as_at,
    proposal_to_open,
)
from bot.chat.records import Proposed, PushEnded
from bot.chat.thread import Thread
from bot.coding.one_shot import WriteUp
from bot.forge.github.repository import GitHub
from bot.problem import Problem, explain
from bot.render.page import Button, Page
from bot.render.phrases import list_names
from bot.render.text.blocks import Link, MessageText, mask_message, parts_of
from bot.render.text.markdown import parse_plain

_OVER = "Its pull request is over. `!pr` opens another."
_AGAIN = "`!pr` tries again."
_DEFERRED = "forkbot was shut down. I push once it is back."


@dataclass
class _StatusPost:
    """One post that says what is going on, and then how it ended."""

    shown: list[Page]
    urgency: Urgency = Urgency.PROGRESS

    def pages(self) -> list[Page]:
        return self.shown


async def push_commits(
    access: Access, github: GitHub, thread: Thread, job: Job[PushCommits]
) -> JobResult:
    """Push a thread's work. Each step can be done again, so a push that was cut off starts over."""
    return await _Push(access, github, thread, job).execute()


class _Push:
    def __init__(
        self, access: Access, github: GitHub, thread: Thread, job: Job[PushCommits]
    ) -> None:
        self._access = access
        self._github = github
        self._thread = thread
        self._branch = thread.branch
        self._job = job
        self._asker = job.requester.person

    async def execute(self) -> JobResult:
        thread, job = self._thread, self._job
        status = _StatusPost(self._pages(f"⏳ Pushing for {self._asker.name}…"))
        thread.last_requester = job.event
        with thread.live_posts(job, job.id, status):
            outcome = self._earlier_outcome() or await self._try()
            status.shown, status.urgency = outcome or self._pages(_DEFERRED), Urgency.FINAL
        return Done() if outcome else Deferred()

    def _earlier_outcome(self) -> list[Page] | None:
        endings = self._branch.own(PushEnded).values()
        return next(([*each.pages] for each in endings if each.name == self._job.name), None)

    async def _try(self) -> list[Page] | None:
        """Push, and record and return what to post. Return None if a shutdown came first."""
        job, outcome = self._job, None
        try:
            with job.signal.scope():
                await self._thread.wait_until_current()
                async with self._branch.busy:
                    outcome = await self._step()
        except Exception as error:
            outcome = self._pages(f"⚠️ I did not push. {explain(error)}")
        if outcome is None and job.stop_note:
            outcome = self._pages(
                f"The push was stopped, though it may have landed. {job.stop_note}"
            )
        if outcome:
            with suppress(Problem):
                self._branch.record(PushEnded(name=job.name, pages=tuple(outcome)))
        return outcome

    async def _step(self) -> list[Page]:
        spec, pulls = self._job.spec, Pulls(self._github, self._thread)
        self._thread.jobs.begin_try(self._job)
        if spec.answer and not is_as_at(self._branch, spec.answer):
            raise Problem(
                "The files have changed since that was asked for. `!pr` takes them as they are."
            )
        where = await pulls.whereabouts()
        if spec.confirmed:  # the very commit whose files were named, whatever has changed since
            if where.aim.git_branch != self._branch.own(Packed)[spec.confirmed].git_branch:
                raise Problem(_OVER)
            return await self._push(pulls, where, spec.confirmed)
        updates = self._branch.own(Proposed)[spec.proposal].updates if spec.proposal else None
        if updates and not (where.pull and where.pull.number == updates.number):
            raise Problem(_OVER)
        if spec.fixes and (obstacle := self._against_pushing_a_fix(where)):
            button = Button("Pull request", f"pr:{self._branch.latest_answer}")
            return self._pages(f"{obstacle}, so I have not pushed it.", button)
        return await self._publish(pulls, where)

    def _against_pushing_a_fix(self, where: PullState) -> str | None:
        if where.pull is None or where.pull.number != self._job.spec.fixes:
            return "The pull request for that fix is over"
        if not all(map(self._access.trusts, had_a_say(self._branch))):
            return "Someone who may not push had a say in this work"
        return None

    async def _publish(self, pulls: Pulls, where: PullState) -> list[Page]:
        branch, spec = self._branch, self._job.spec
        title, replacement = spec.title, spec.proposal if spec.replaces else None
        preview = await publish.preview(branch, where.aim)
        if preview.published and where.packed:
            packed = where.packed.model_copy(update={"title": title, "replacement": replacement})
            return await self._announce(pulls, where, packed, preview.notes, pushed=False)

        authors = await authorship(self._github, branch)
        words = await self._words(where, preview.summary)
        if title:
            commit = title if where.is_new else words.commit
            words = words.model_copy(update={"title": title, "commit": commit})
        name = publish.new_git_branch(words.title) if where.is_new else where.aim.git_branch
        aim = replace(where.aim, git_branch=name, base=preview.base)
        entry, notes = await publish.prepare_push(branch, aim, words, title, replacement, authors)
        notes = (*dict.fromkeys([*preview.notes, *notes]),)
        if ci_files := branch.own(Packed)[entry].ci_files:
            question = (
                f"Nothing is pushed yet. This changes CI configuration: {list_names(ci_files)}. "
                "Once pushed, it runs with the repository's secrets. `!diff` shows the change."
            )
            return self._pages(question, Button("Push it", f"push:{entry}"), notes=notes)
        return await self._push(pulls, where, entry, notes)

    async def _words(self, where: PullState, change: str) -> WriteUp:
        """Return the write-up. What the agent proposed for a new pull request takes precedence."""
        branch, given = self._branch, {}
        if where.pull is None and (proposed := proposal_to_open(branch, self._job.spec.proposal)):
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
            return self._thread.sender.pages_of([*lead, *blocks], button)
        return self._pages(told, notes=notes)

    def _has_new_description(self, where: PullState, packed: Packed) -> bool:
        """Return whether to offer the push's write-up. One who confirmed a proposal has chosen."""
        if self._job.spec.proposal or packed.replacement or where.packed is None:
            return False
        return packed.words.description != where.packed.words.description

    def _pages(self, text: MessageText, *buttons: Button, notes: Sequence[str] = ()) -> list[Page]:
        return self._thread.pages(self._with_notes(text, notes), *buttons)

    def _with_notes(self, text: MessageText, notes: Sequence[str]) -> MessageText:
        whole = (*parts_of(text), *(f"\n{note}" for note in notes))
        return mask_message(whole, self._branch.secrets.mask)
