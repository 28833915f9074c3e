"""`!pr` and its buttons: from a person's wish to a pushed branch and a pull request."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from bot.agent.signal import CancelSignal
from bot.branches.describing import write_up
from bot.branches.pushing import publish
from bot.branches.pushing.records import Packed
from bot.chat.desk import Desk
from bot.chat.jobs.duties import GIVEN_UP, Duty
from bot.chat.jobs.jobs import Pushing
from bot.chat.limits import Urgency
from bot.chat.pulls.authorship import authorship
from bot.chat.pulls.proposals import offer_description
from bot.chat.pulls.pull_request import Edits, Pulls, Whereabouts
from bot.chat.pulls.pushable import earlier_words, had_a_say, is_as_at, proposal_to_open
from bot.chat.pulls.records import Proposed, PushEnded
from bot.chat.threads.thread import Thread
from bot.coding.describing import WriteUp
from bot.problem import Problem, explain
from bot.render.page import Button, Page
from bot.render.phrases import naming
from bot.render.text.blocks import Link, Text, masked, parts_of
from bot.render.text.markdown import parse_plain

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


class Publication:
    """Each step can be done again, so one that a crash cut off simply starts over."""

    def __init__(
        self, desk: Desk, thread: Thread, duty: Duty[Pushing], signal: CancelSignal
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

    def _against_pushing_a_fix(self, where: Whereabouts) -> str | None:
        if where.pull is None or where.pull.number != self._duty.job.fixes:
            return "The pull request for that fix is over"
        if not all(map(self._desk.access.trusts, had_a_say(self._branch))):
            return "Someone who may not push had a say in this work"
        return None

    async def _publish(self, pulls: Pulls, where: Whereabouts) -> list[Page]:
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

    async def _words(self, where: Whereabouts, change: str) -> WriteUp:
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
        self, pulls: Pulls, where: Whereabouts, entry: str, notes: Sequence[str] = ()
    ) -> list[Page]:
        await publish.push(self._branch, entry)
        packed = self._branch.own(Packed)[entry]
        return await self._announce(pulls, where, packed, notes, pushed=True)

    async def _announce(
        self,
        pulls: Pulls,
        where: Whereabouts,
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

    def _has_new_description(self, where: Whereabouts, packed: Packed) -> bool:
        """Return whether to offer the push's write-up. One who confirmed a proposal has chosen."""
        if self._duty.job.proposal or packed.replacement or where.packed is None:
            return False
        return packed.words.description != where.packed.words.description

    def _pages(self, text: Text, *buttons: Button, notes: Sequence[str] = ()) -> list[Page]:
        return self._desk.outbox.pages(self._with_notes(text, notes), *buttons)

    def _with_notes(self, text: Text, notes: Sequence[str]) -> Text:
        whole = (*parts_of(text), *(f"\n{note}" for note in notes))
        return masked(whole, self._branch.secrets.mask)
