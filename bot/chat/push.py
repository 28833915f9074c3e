"""The job handler for `!pr` and `!push`: it pushes, and opens or updates a pull request."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from bot.branches import push
from bot.branches.proof import checks_answers
from bot.branches.pushed_files import save_packed_files
from bot.branches.records import CommitPacked, CommitPushed
from bot.branches.titles import write_up
from bot.chat.access import Access
from bot.chat.comment_proposals import fix_of
from bot.chat.fix_replies import answer_fixes
from bot.chat.job_records import PushCommits
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.platform import Urgency
from bot.chat.proposals import offer_description
from bot.chat.pull_proof import queue_pull_proof, withdraw_pull_proof
from bot.chat.pull_requests import (
    PullEdits,
    PullState,
    ThreadPulls,
    commit_authorship,
    earlier_write_up,
    files_unchanged_since,
    people_since_last_push,
    proposal_to_open,
)
from bot.chat.records import Proposed, PushEnded
from bot.chat.thread import Thread
from bot.coding.one_shot import WriteUp
from bot.forge.forges import Forges
from bot.problem import Problem, explain
from bot.render.forge_text import inert_plain, issues_closed
from bot.render.page import Button, Page
from bot.render.phrases import list_names
from bot.render.text.blocks import Link, MessageText, mask_message, parts_of
from bot.render.text.markdown import parse_plain
from bot.workspace.api import PreparedPush

_PULL_IS_OVER = "Its pull request is over. `!pr` opens another."
_TRY_AGAIN = "`!pr` tries again."
_NOT_CLOSED = "Nobody here has named {issues} as an issue, so the description does not close that."
_DEFERRED = "forkbot was shut down. I push once it is back."


@dataclass
class _StatusPost:
    """One post that says what is going on, and then how it ended."""

    shown: list[Page]
    urgency: Urgency = Urgency.PROGRESS

    def pages(self) -> list[Page]:
        return self.shown


async def push_commits(
    access: Access, forges: Forges, thread: Thread, job: Job[PushCommits]
) -> JobResult:
    """Push a thread's work. Each step can be done again, so a push that was cut off starts over."""
    return await _Push(access, forges, thread, job).execute()


class _Push:
    """One push job. Each step calls the next, and returns the pages of the outcome."""

    def __init__(
        self, access: Access, forges: Forges, thread: Thread, job: Job[PushCommits]
    ) -> None:
        self._access = access
        self._forges = forges
        self._thread = thread
        self._branch = thread.branch
        self._job = job
        self._requester = job.requester.person

    @cached_property
    def _pulls(self) -> ThreadPulls:
        """Made at first use, since that can raise a `Problem` that the status post must show."""
        return ThreadPulls(self._forges, self._thread)

    async def execute(self) -> JobResult:
        """Show a status post, push, and edit the outcome into the post."""
        thread, job = self._thread, self._job
        status = _StatusPost(self._pages(f"⏳ Pushing for {self._requester.name}…"))
        thread.last_requester = job.event
        with thread.live_posts(job, job.id, status):
            outcome = self._earlier_outcome() or await self._attempt()
            status.shown, status.urgency = outcome or self._pages(_DEFERRED), Urgency.FINAL
        return Done() if outcome else Deferred()

    def _earlier_outcome(self) -> list[Page] | None:
        """Return the outcome that an earlier process recorded, if it got that far."""
        endings = self._branch.own(PushEnded).values()
        return next(([*each.pages] for each in endings if each.name == self._job.name), None)

    async def _attempt(self) -> list[Page] | None:
        """Push, and record and return what to post. Return None if a shutdown came first."""
        job, outcome = self._job, None
        try:
            with job.signal.scope():
                await self._thread.wait_until_current()
                async with self._branch.busy:
                    outcome = await self._check_and_push()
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

    async def _check_and_push(self) -> list[Page]:
        """Push, unless what the job was asked to push no longer applies."""
        spec, pulls = self._job.spec, self._pulls
        self._thread.jobs.begin_try(self._job)
        if spec.answer and not files_unchanged_since(self._branch, spec.answer):
            raise Problem(
                "The files have changed since that was asked for. `!pr` takes them as they are."
            )
        if self._is_for_starting_pull():
            state = await pulls.join_starting_pull(self._requester)
        else:
            state = await pulls.fetch_state()
        if spec.confirmed:  # push the very commit that was asked about, whatever has changed since
            if state.target.git_branch != self._branch.own(CommitPacked)[spec.confirmed].git_branch:
                raise Problem(_PULL_IS_OVER)
            return await self._push_packed(state, spec.confirmed)
        updates = self._branch.own(Proposed)[spec.proposal].updates if spec.proposal else None
        if updates and not (state.pull and state.pull.number == updates.number):
            raise Problem(_PULL_IS_OVER)
        if spec.fixes and (refusal := self._why_not_push_fix(state)):
            button = Button("Pull request", f"pr:{self._branch.latest_answer}")
            if spec.fixes == push.starting_pull(self._branch):
                action = f"push_to_pull:{self._branch.latest_answer}"
                button = Button(f"Push to #{spec.fixes}", action)
            return self._pages(f"{refusal}, so I have not pushed it.", button)
        if self._is_for_conflict():
            state = replace(state, target=replace(state.target, only_adds=True))
        return await self._commit_and_push(state)

    def _is_for_starting_pull(self) -> bool:
        """Return whether a person asked for a push to the pull request that the thread began on."""
        branch, spec = self._branch, self._job.spec
        if spec.confirmed:
            return push.is_theirs(branch, branch.own(CommitPacked)[spec.confirmed].git_branch)
        is_its_fix = spec.fixes is not None and spec.fixes == push.starting_pull(branch)
        return spec.to_starting_pull or is_its_fix

    def _is_for_conflict(self) -> bool:
        branch, spec = self._branch, self._job.spec
        fix = spec.fixes and spec.answer and fix_of(branch, branch.all_answers[spec.answer].run)
        return bool(fix and fix.is_conflict)

    def _why_not_push_fix(self, state: PullState) -> str | None:
        """Return the reason why a fix may not be pushed without a further click, if any."""
        if state.pull is None or state.pull.number != self._job.spec.fixes:
            return "The pull request for that fix is over"
        if not all(map(self._access.is_maintainer, people_since_last_push(self._branch))):
            return "Someone who may not push had a say in this work"
        return None

    async def _commit_and_push(self, state: PullState) -> list[Page]:
        """Commit what is new and push it. What could do harm by surprise needs a click first."""
        branch, spec = self._branch, self._job.spec
        title, replacement = spec.title, spec.proposal if spec.replaces else None
        preview = await push.preview(branch, state.target)
        if preview.published and (entry := self._unrecorded_push(state)):
            return await self._push_packed(state, entry, preview.notes)
        if preview.published and state.pull and not state.packed:
            link = Link(state.pull.title, state.pull.url)
            answer_fixes(self._thread, self._job.event, state.pull.number, None)
            report = (f"Nothing is new for pull request #{state.pull.number}: ", link)
            return self._pages(report, notes=preview.notes)
        if preview.published and state.packed:
            packed = state.packed.model_copy(update={"title": title, "replacement": replacement})
            return await self._sync_pull_request(state, packed, preview.notes, pushed=False)

        authors = await commit_authorship(self._forges, branch)
        words = await self._write_up(state, preview.summary)
        if title:
            commit = title if state.is_new else words.commit
            words = words.model_copy(update={"title": title, "commit": commit})
        closable = self._pulls.closable_issues(title, state.pull)
        words = words.model_copy(update={"commit": inert_plain(words.commit, closable)})
        name = push.new_git_branch(words.title) if state.is_new else state.target.git_branch
        target = replace(state.target, git_branch=name, base=preview.base)
        entry, ready = await push.prepare_push(branch, target, words, title, replacement, authors)
        if self._pulls.on_forge and checks_answers(branch):
            await save_packed_files(branch)
        notes = (*dict.fromkeys([*preview.notes, *ready.notes]),)
        mentioned = await self._pulls.writers_mentioned(ready.messages)
        if cautions := _cautions(ready, closable, mentioned):
            question = " ".join(["Nothing is pushed yet.", *cautions])
            return self._pages(question, Button("Push it", f"push:{entry}"), notes=notes)
        return await self._push_packed(state, entry, notes)

    def _unrecorded_push(self, state: PullState) -> str | None:
        """Return the entry of this job's commit, if a crash came before the record of its push."""
        branch = self._branch
        if not (self._job.tried and (entries := [*branch.own(CommitPacked).items()])):
            return None
        entry, packed = entries[-1]
        is_ours = (packed.answer, packed.git_branch) == (
            branch.latest_number,
            state.target.git_branch,
        )
        is_recorded = CommitPushed(packed=entry) in branch.own(CommitPushed).values()
        return entry if is_ours and not is_recorded else None

    async def _write_up(self, state: PullState, change: str) -> WriteUp:
        """Return the write-up. What the agent proposed for a new pull request takes precedence."""
        branch, given = self._branch, {}
        if state.pull is None and (proposed := proposal_to_open(branch, self._job.spec.proposal)):
            title, description = proposed.title, proposed.description
            if title and description:
                return WriteUp(title=title, commit=title, description=description)
            given = {"title": title, "commit": title} if title else {}
            given |= {"description": description} if description else {}
        last = state.packed.words if state.packed else None
        words = earlier_write_up(branch) or await write_up(branch, self._requester.id, change, last)
        return words.model_copy(update=given)

    async def _push_packed(
        self, state: PullState, entry: str, notes: Sequence[str] = ()
    ) -> list[Page]:
        await withdraw_pull_proof(self._thread, self._pulls, state.pull)
        try:
            await push.push(self._branch, entry)
        except Problem:
            if state.pull and state.pull.proof:  # the head has not moved, so it gets its proof back
                unproven = replace(state.pull, proof=None)
                queue_pull_proof(self._thread, self._job, unproven, unproven.commit)
            raise
        packed = self._branch.own(CommitPacked)[entry]
        return await self._sync_pull_request(state.without_proof(), packed, notes, pushed=True)

    async def _sync_pull_request(
        self, state: PullState, packed: CommitPacked, notes: Sequence[str], *, pushed: bool
    ) -> list[Page]:
        """Open or update the pull request for a commit that is on the remote, and report that."""
        pulls, who, name = self._pulls, self._requester.name, f"`{packed.git_branch}`"
        done = f"{who} pushed {name} to" if pushed else f"Nothing is new. {name} is on"
        done += f" `{pulls.pushed_to}`."
        if not pulls.on_forge:
            return self._pages(done, notes=notes)
        if state.pull:
            answer_fixes(self._thread, self._job.event, state.pull.number, packed)
        if url := pulls.manual_pull_url(packed):
            variable = pulls.repository.settings.TOKEN_VARIABLE
            trouble = f"forkbot has no `{variable}`. The operator can set one, or you can "
            link = Link("open the pull request yourself", url)
            text = (f"⚠️ {done} But it has no pull request. {trouble}", link, f".\n{_TRY_AGAIN}")
            return self._pages(text, notes=notes)
        edits = pulls.edits_for(packed, state.pull) if state.pull else PullEdits()
        try:
            pull = await pulls.open_or_update(packed, state.pull, edits, self._requester)
        except Exception as error:
            trouble = "its pull request was not updated" if state.pull else "it has no pull request"
            failure = f"⚠️ {done} But {trouble}. {explain(error)}\n{_TRY_AGAIN}"
            return self._pages(failure, notes=notes)
        queue_pull_proof(self._thread, self._job, pull, packed.commit if pushed else pull.commit)
        written = (edits.description or "") if state.pull else packed.words.description
        if unasked := _unasked(written, pulls.closable_issues(packed.title, state.pull)):
            notes = (*notes, _NOT_CLOSED.format(issues=list_names(unasked)))
        what = (f"pull request #{pull.number}: ", Link(pull.title, pull.url))
        if state.pull is None:
            buttons = [Button("Mark ready", f"ready:{pull.number}")] if pull.draft else []
            opened = (f"{who} opened {'draft ' * pull.draft}", *what)
            return self._pages(opened, *buttons, notes=notes)
        is_updated = pushed or edits.title or edits.description
        report = (f"{who} updated " if is_updated else "Nothing is new for ", *what)
        notes, description = (*notes, *edits.notes), packed.words.description
        if self._has_new_description(state, packed) and (
            offer := offer_description(self._branch, pull, description)
        ):
            blocks, button = offer
            lead = parse_plain(self._with_notes(report, notes))
            return self._thread.sender.pages_of([*lead, *blocks], button)
        return self._pages(report, notes=notes)

    def _has_new_description(self, state: PullState, packed: CommitPacked) -> bool:
        """Return whether to offer the push's write-up. A confirmed proposal has priority."""
        if self._job.spec.proposal or packed.replacement or state.packed is None:
            return False
        return packed.words.description != state.packed.words.description

    def _pages(self, text: MessageText, *buttons: Button, notes: Sequence[str] = ()) -> list[Page]:
        return self._thread.pages(self._with_notes(text, notes), *buttons)

    def _with_notes(self, text: MessageText, notes: Sequence[str]) -> MessageText:
        """Return a text with a line for each note, masked.

        `Sender.pages` is not enough here. It leaves a link's address alone, which may hold the git
        branch's name, and a report with an offered description does not go through it.
        """
        whole = (*parts_of(text), *(f"\n{note}" for note in notes))
        return mask_message(whole, self._branch.secrets.mask)


def _cautions(
    ready: PreparedPush, closable: Collection[str], mentioned: Sequence[str]
) -> list[str]:
    """Return what a person must agree to before a commit is pushed."""
    cautions = []
    if ready.ci_files:
        cautions.append(
            f"This changes CI configuration: {list_names(ready.ci_files)}. "
            "Once pushed, it runs with the repository's secrets. `!diff` shows the change."
        )
    if issues := _unasked(ready.messages, closable):
        cautions.append(
            f"Once merged, a commit's message would close {list_names(issues)}, which nobody here "
            "has named as an issue. You can ask the agent to reword it."
        )
    if mentioned:
        cautions.append(f"A commit's message may notify {list_names(mentioned)} on the forge.")
    return cautions


def _unasked(text: str, closable: Collection[str]) -> list[str]:
    """Return the issues that a text would close and may not."""
    return [issue for issue in issues_closed(text) if issue not in closable]
