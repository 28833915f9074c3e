"""Applies the edit or deletion of a chat message to the work that the message asked for.

Work that is finished stays as it is. For the rest, one of two things happens:

- Rewording. If only the words of a prompt or of background talk change, the new text takes the
  place of the old. A model that already has the old text gets a correction.
- Withdrawal. After a deletion or any other edit, the message is taken back from the model and its
  jobs are stopped. The intake may then handle the edited text as a new message.

`apply_edit` chooses between them, from a `_MessageState`: what the session knows of the message.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

import anyio

from bot.branches.branch import Branch
from bot.branches.records import AcceptedMessage, MessageWithdrawn, RunStarted, ShellBegun
from bot.branches.run_log import shell_runs
from bot.chat import prompts
from bot.chat.access import require_access
from bot.chat.commands.runs import parse_shell_command
from bot.chat.commands.table import Invoked, parse_command
from bot.chat.events import DeletionEvent, EditEvent, Person, Place
from bot.chat.job_records import (
    BisectAnswers,
    CompactConversation,
    JobSpec,
    PushCommits,
    Requester,
    RunPrompt,
    RunRace,
    RunShell,
    StopRequested,
)
from bot.chat.jobs import Job, unfinished_jobs
from bot.chat.prompt_context import PromptContext, collect_background
from bot.chat.prompts import PromptOptions, split_options
from bot.chat.records import EventHandled, Retracted, ThreadBound, origin_of
from bot.chat.request import Request
from bot.chat.routing import says_stop
from bot.chat.thread import STOPPABLE, Thread
from bot.chat.threads import Threads
from bot.notices import Note
from bot.problem import Problem
from bot.sessions.entries import MessageEntry, Record

_DELETED = "The message from {name} was deleted, so I have withdrawn that request."
_REPLACED = "{name} edited their message, so I have withdrawn what it asked before."
_REWORDED = "{name} edited their message."
_COMMAND_STOPPED = "{name} edited this command after it began, so I stopped it. Send it again."
_SECONDS_TO_END = 30  # for a withdrawn command, before its new text is handled anyway
_RECENT = timedelta(minutes=15)
_MOST_TALK_TO_CHECK = 10  # messages in one thread, when looking for missed edits

_Progress = Literal["pending", "running", "cut short"]
"""The model has yet to get a message, is working on it, or had it in a stopped or failed run."""


async def apply_edit(request: Request, edit: EditEvent) -> bool:
    """Apply an edit. Return whether its text should now be handled as a new message."""
    threads, thread = request.threads, request.require_thread()
    message = _MessageState(thread, edit)
    if message.is_withdrawn_for_good or message.has_version(edit):
        return False

    if edit.declined:  # the new text is unknown, but the old one no longer holds
        await _withdraw(threads, message, _REPLACED, edit.edited)
        return False

    is_addressed = edit.to_bot or parse_command(edit.text) is not None
    if is_addressed and message.last_decision is None:  # the edit has made it a request
        await _withdraw(threads, message, _REPLACED, edit.edited)
        return message.is_talk or is_recent(edit)

    if message.is_prompt or message.is_talk:
        if (wording := _new_wording(message, edit)) is not None:
            await _reword(request, message, edit, wording)
            return False
    elif _leaves_command_alone(message, edit):
        return False

    if message.shell_has_begun:
        await _withdraw(threads, message, _COMMAND_STOPPED, None)
    else:
        await _withdraw(threads, message, _REPLACED, None if message.was_cut_short else edit.edited)
    await _wait_for_commands_to_end(message)
    if says_stop(edit) and not thread.has_work_to_stop:
        return False  # the withdrawal has stopped the work, and "stop" must not start a run
    return _MessageState(thread, edit).awaits_new_request


async def apply_deletion(threads: Threads, thread: Thread, deletion: DeletionEvent) -> None:
    """Withdraw a deleted message for good."""
    await _withdraw(threads, _MessageState(thread, deletion), _DELETED, None)


def is_recent(edit: EditEvent) -> bool:
    """Return whether an edit is new enough to start work. Discord repeats an old one at a pin."""
    return edit.edited is not None and datetime.now(UTC) - edit.edited < _RECENT


def unfinished_messages(branch: Branch) -> list[tuple[Place, str]]:
    """Return the place and post of each message for which a missed edit would still matter.

    Those are the messages of the branch's unfinished jobs and, if it has any, its latest talk.
    """
    jobs = unfinished_jobs(branch).values()
    requesters = (queued.asker for queued in jobs if isinstance(queued.job, STOPPABLE))
    places = {each.post: each.place for each in requesters if each.post}
    # An aside that has no lead came by the slash command, and so is no post.
    handled = {each.origin for each in branch.own(EventHandled).values()}
    posted = (said for said in branch.pending.values() if said.lead or said.origin not in handled)
    talk = [said.origin for said in posted if said.background and said.origin]
    if places and (bound := branch.own_entries.latest(ThreadBound)):
        for origin in talk[-_MOST_TALK_TO_CHECK:]:
            places.setdefault(origin.rpartition(":")[2], bound.place)
    return [(place, post) for post, place in places.items()]


# What kind of edit it is


def _new_wording(message: _MessageState, edit: EditEvent) -> str | None:
    """Return the text after the command and options, or None if more than the wording changed."""
    if not edit.text.startswith(message.lead):
        return None
    wording = edit.text.removeprefix(message.lead)
    if not (wording.strip() or edit.attachments):
        return None
    needs_routing = (
        parse_command(wording)
        or says_stop(edit)
        or edit.to_other
        or split_options(wording)[0] != PromptOptions()
        or message.thread.branch.target.unsure  # the new text may say which repository
    )
    return None if message.is_prompt and needs_routing else wording


def _leaves_command_alone(message: _MessageState, edit: EditEvent) -> bool:
    """Return whether the edit keeps the same `!sh`, or is to a race with only checks left."""
    specs = [job.spec for job in message.commands]
    if any(isinstance(spec, RunRace) for spec in specs):
        return True  # a racer that still worked on the prompt would have an open copy of it
    found = parse_command(edit.text)
    if not (isinstance(found, Invoked) and found.command.name == "sh"):
        return False
    command = parse_shell_command(found.text)
    return any(isinstance(spec, RunShell) and spec.said.text == command for spec in specs)


# Rewording


async def _reword(request: Request, before: _MessageState, edit: EditEvent, wording: str) -> None:
    """Read the new wording's files and links, then store it. If it is refused, withdraw the old."""
    threads, thread, branch = request.threads, before.thread, next(iter(before.copies))
    try:
        if before.is_talk:
            context = await collect_background(request, branch, wording)
        else:
            require_access(request.access, request.repos, edit, branch)
            prompts.require_size(request, wording)
            context = (
                await prompts.prepare_prompt(request, branch, PromptOptions(), wording)
            ).context
    except Problem:
        edited = None if before.was_cut_short else edit.edited
        await _withdraw(threads, _MessageState(thread, edit), _REPLACED, edited)
        raise
    _store_wording(threads, before, edit, context)
    await branch.commit()


def _store_wording(
    threads: Threads, before: _MessageState, edit: EditEvent, context: PromptContext
) -> None:
    """Store a new wording on every branch that has the message, and tell the runs there."""
    thread = before.thread
    message = _MessageState(thread, edit)
    copies = dict(message.copies)
    if before.is_prompt:
        # A run may have ended while the new wording was read. The edit came in time for that run.
        for branch in before.copies.keys() - copies.keys():
            copies[branch] = [replace(copy, progress="running") for copy in before.copies[branch]]
    changed = [branch for branch in copies if _differs(branch, copies[branch], context.said)]
    with thread.branch.log.together():
        for branch in changed:
            _replace_copies(threads, message, branch, copies[branch], edit, context)
        if changed and context.notes and before.is_prompt:
            thread.jobs.post_message(thread.branch, edit, "\n".join(context.notes))
    for branch in changed:
        _steer_runs(threads, thread, branch)
        own_thread = threads.of(branch)
        is_in_use = any(copy.progress == "running" for copy in copies[branch])
        if is_in_use and own_thread and own_thread.run:
            branch.notify(Note(_REWORDED.format(name=edit.author.name)))


def _differs(branch: Branch, copies: list[_Copy], new: AcceptedMessage) -> bool:
    old = _copy_to_correct(copies).said
    return (old.text, old.files) != (branch.secrets.mask(new.text), new.files)


def _copy_to_correct(copies: list[_Copy]) -> _Copy:
    """Return the latest copy. If a reply has quoted a prompt, that is the prompt, not the quote."""
    return ([copy for copy in copies if not copy.said.background] or copies)[-1]


def _replace_copies(
    threads: Threads,
    message: _MessageState,
    branch: Branch,
    copies: list[_Copy],
    edit: EditEvent,
    context: PromptContext,
) -> None:
    """Accept a new wording on one branch, and queue a job for it if the old one was to be run."""
    latest, new = _copy_to_correct(copies), context.said
    old, is_talk = latest.said, latest.said.background
    jobs = [job for job in message.prompt_jobs(branch) if job.spec.prompt == latest.entry]
    _withdraw_pending(message, branch, copies)
    background = () if is_talk else _accept_new_background(branch, context.background)

    update = {"text": new.text, "files": new.files, "edited": edit.edited}
    if latest.is_sent:
        update |= {"corrects": old.text, "original": latest.entry}
        update |= {"replaces": None, "time": new.time}
    else:
        update |= {"replaces": old.replaces or latest.entry}
    entry = branch.accept(old.model_copy(update=update))

    # A racer has no thread and no jobs. Its run gets the correction as steering.
    if jobs or (latest.progress == "running" and not is_talk and threads.of(branch)):
        queued = any(job.spec.queued and not job.run_id for job in jobs)
        spec = RunPrompt(prompt=entry, queued=queued, background=background)
        message.thread.jobs.enqueue(branch, edit, spec)


def _accept_new_background(branch: Branch, background: list[AcceptedMessage]) -> tuple[str, ...]:
    """Accept the background of a new wording, except what the model has or is about to get."""
    withdrawn = {each.entry for each in branch.own(MessageWithdrawn).values()}
    known = {said.text for key, said in branch.own(AcceptedMessage).items() if key not in withdrawn}
    new = (said for said in background if branch.secrets.mask(said.text) not in known)
    return tuple(branch.accept(said.model_copy(update={"belongs_to": "prompt"})) for said in new)


# Withdrawal


async def _withdraw(
    threads: Threads, message: _MessageState, note: str, edited: datetime | None
) -> None:
    """Take a message back from the model, stop its jobs, and tell the thread with `note`.

    `edited` is the time of the edit that does so. With None, no later edit starts work again.
    """
    if not (message.copies or message.commands):
        return
    thread, requester = message.thread, message.requester
    jobs = [*message.commands]
    for branch in message.copies:
        jobs += message.prompt_jobs(branch)
    with thread.branch.log.together():
        for branch, copies in message.copies.items():
            _withdraw_pending(message, branch, copies)
            _withdraw_sent(branch, [copy for copy in copies if copy.is_sent])
        if message.is_request:
            thread.branch.record(Retracted(origin=message.origin, edited=edited))
        if requester:
            note = note.format(name=requester.person.name)
            thread.jobs.stop(jobs, note)
            if not any(job.run_id for job in jobs):  # a run shows the note in its own post
                thread.jobs.post_message(thread.branch, requester, note)
    for branch in message.copies:
        _steer_runs(threads, thread, branch)
    await thread.branch.commit()


def _withdraw_pending(message: _MessageState, branch: Branch, copies: list[_Copy]) -> None:
    """Withdraw what the model has not got yet: the copies, and the background of their jobs."""
    entries = [copy.entry for copy in copies]
    entries += [entry for job in message.prompt_jobs(branch) for entry in job.spec.background]
    for entry in branch.pending.keys() & entries:
        branch.record(MessageWithdrawn(entry=entry))


def _withdraw_sent(branch: Branch, sent: list[_Copy]) -> None:
    """Leave the model an empty correction, which says that a message it has is withdrawn."""
    if not sent:
        return
    for copy in sent:
        if copy.said.background:  # or an undo would give the session's first discussion again
            branch.record(MessageWithdrawn(entry=copy.entry))
    latest = sent[-1]
    correction = AcceptedMessage(
        speaker=latest.said.speaker,
        speaker_id=latest.said.speaker_id,
        text="",
        corrects=latest.said.text,
        original=latest.entry,
        background=True,
        belongs_to="prompt",
    )
    branch.accept(correction)


async def _wait_for_commands_to_end(message: _MessageState) -> None:
    """Wait for a withdrawn race, push, search or summary, which would be in a new one's way."""
    with anyio.move_on_after(_SECONDS_TO_END):
        for job in message.commands:
            if not isinstance(job.spec, RunShell):
                await job.work_ended.wait()


def _steer_runs(threads: Threads, thread: Thread, branch: Branch) -> None:
    """Have the run on a branch take in a change. It may be a run of one of `thread`'s racers."""
    if (own_thread := threads.of(branch)) and own_thread.run:
        own_thread.run.steer()
    for racer in thread.racers:
        if racer.branch is branch:
            racer.run.steer()


# What the session knows of a message


@dataclass(frozen=True)
class _Copy:
    """One wording of a message on one branch. A fork by reply and each racer have their own."""

    entry: str
    said: AcceptedMessage
    progress: _Progress

    @property
    def is_sent(self) -> bool:
        return self.progress != "pending"


class _MessageState:
    """What a session knows of one chat message at one moment. After an `await`, make a new one."""

    def __init__(self, thread: Thread, change: EditEvent | DeletionEvent) -> None:
        self.thread = thread
        """The thread that the message is in. Its prompt may have gone to other branches."""
        self.origin = origin_of(thread.sender.platform.name, change)
        self._everything = thread.branch.log.tree.everything
        self._accepted = self._find_accepted()
        retractions = thread.branch.own(Retracted).values()
        self._retractions = [each for each in retractions if each.origin == self.origin]

        self.copies = self._find_open_copies()
        """The copies that a change can still affect, by branch, oldest first."""
        self._all_copies = [copy for copies in self.copies.values() for copy in copies]
        self._prompts = [copy for copy in self._all_copies if not copy.said.background]

        kinds = (RunShell, RunRace, PushCommits, CompactConversation, BisectAnswers)
        jobs: list[Job[JobSpec]] = thread.jobs.active(thread.branch, *kinds)
        self.commands = [job for job in jobs if job.requester.post == change.post and _is_open(job)]
        """The jobs of the message's command that can still be stopped."""

        progress = {copy.progress for copy in self._prompts}
        has_reply = any(self._branch_of(entry).has_model_reply for entry in self._accepted)
        self.was_cut_short = has_reply and "cut short" in progress and "running" not in progress
        """A model began on the prompt, and the run stopped or failed. No edit starts it again."""

    @property
    def is_prompt(self) -> bool:
        return bool(self._prompts)

    @property
    def is_talk(self) -> bool:
        """Whether it is only background: overheard, quoted, or an `!aside`."""
        return bool(self.copies) and not (self._prompts or self.commands)

    @property
    def is_request(self) -> bool:
        """Whether it is a prompt, a command or an `!aside`, and not just overheard or quoted."""
        has_lead = any(copy.said.lead for copy in self._all_copies)
        return bool(self._prompts or self.commands or has_lead)

    @property
    def lead(self) -> str:
        """The command and the options that came before its text."""
        return _copy_to_correct(self._all_copies).said.lead if self.copies else ""

    @property
    def requester(self) -> Requester | None:
        """Who asked for its work, or None if no work waits or runs."""
        if self.commands:
            return self.commands[0].requester
        for copy in self._prompts:
            if copy.progress != "cut short":
                person = Person(copy.said.speaker_id or "", copy.said.speaker or "")
                return Requester(place=self.thread.place, person=person)
        return None

    @property
    def shell_has_begun(self) -> bool:
        runs = {job.run_id for job in self.commands}
        return any(each.run in runs for each in self.thread.branch.own(ShellBegun).values())

    @property
    def is_withdrawn_for_good(self) -> bool:
        return any(each.edited is None for each in self._retractions)

    @property
    def awaits_new_request(self) -> bool:
        """Whether an edit withdrew its work, and nothing has been done for it since."""
        return isinstance(self.last_decision, Retracted) and not self.is_withdrawn_for_good

    @property
    def last_decision(self) -> Record | None:
        """The latest record that took it as a request or withdrew it. A bare mention has none."""
        handled = self._everything.records(EventHandled).items()
        decisions: dict[str, AcceptedMessage | EventHandled | Retracted] = {
            **{key: each for key, each in handled if not each.blank},
            **self._everything.records(Retracted),
            **{key: said for key, said in self._accepted.items() if not said.background},
        }
        newest_first = (decisions.get(entry.id) for entry in reversed(self._everything))
        return next((each for each in newest_first if each and each.origin == self.origin), None)

    def has_version(self, edit: EditEvent) -> bool:
        """Return whether the log has this version of the message, or a later one."""
        handled = self._everything.records(EventHandled).values()
        times = [each.edited for each in handled if each.origin == self.origin]
        times += [each.edited for each in self._accepted.values()]
        times += [each.edited for each in self._retractions]
        return any(time and edit.edited and time >= edit.edited for time in times)

    def prompt_jobs(self, branch: Branch) -> list[Job[RunPrompt]]:
        """Return a branch's jobs for any wording of the prompt that can still be stopped."""
        jobs = self.thread.jobs.active(branch, RunPrompt)
        return [job for job in jobs if job.spec.prompt in self._accepted and _is_open(job)]

    def _find_accepted(self) -> dict[str, AcceptedMessage]:
        """Return every wording and copy since the work was last withdrawn, oldest first."""
        accepted = self._everything.records(AcceptedMessage)
        retractions = self._everything.records(Retracted)
        found: dict[str, AcceptedMessage] = {}
        for entry in self._everything:
            if entry.id in retractions and retractions[entry.id].origin == self.origin:
                found = {}
            elif (said := accepted.get(entry.id)) and self.origin in (said.origin, said.copy_of):
                found[entry.id] = said
        return found

    def _find_open_copies(self) -> dict[Branch, list[_Copy]]:
        copies = defaultdict[Branch, list[_Copy]](list)
        for entry, said in self._accepted.items():
            branch = self._branch_of(entry)
            if entry in branch.pending:
                copies[branch].append(_Copy(entry, said, "pending"))
            elif (progress := _unanswered(branch).get(entry)) and _can_correct(branch, entry, said):
                copies[branch].append(_Copy(entry, said, progress))
        return dict(copies)

    def _branch_of(self, entry: str) -> Branch:
        branch = self.thread.branch
        return branch.in_same_session(branch.log.tree.entries[entry].branch)


def _is_open(job: Job[JobSpec]) -> bool:
    """Return whether a job can still be stopped: it has no stopped or answered run."""
    return not (job.run_id and (job.stop_note or job.branch.answer_to(job.run_id)))


def _unanswered(branch: Branch) -> dict[str, _Progress]:
    """Return the accepted entries that the model has got since it last finished an answer."""
    answers, by_shell = branch.answers, shell_runs(branch)
    run = next(reversed(branch.own(RunStarted)), None)
    is_stopping = any(each.work == run for each in branch.own(StopRequested).values())
    progress: _Progress = "cut short" if is_stopping else "running"
    sent: dict[str, _Progress] = {}
    for entry in reversed(branch.path):
        if answer := answers.get(entry.id):
            if answer.outcome == "finished" and answer.run not in by_shell:
                break
            progress = "cut short"
        elif isinstance(entry, MessageEntry):
            sent |= dict.fromkeys(entry.sources, progress)
    return sent


def _can_correct(branch: Branch, entry: str, said: AcceptedMessage) -> bool:
    """Return whether the model should learn of a change to a message that it already has.

    A stranger must not be able to reach into a run, and a `!sh` that the model knows of has ended.
    """
    if not said.background:
        return True
    is_withdrawn = MessageWithdrawn(entry=entry) in branch.own(MessageWithdrawn).values()
    return said.source == "user" and not (is_withdrawn or said.text.startswith("!sh "))
