"""Applies a message's edit or deletion to the work that is not done yet.

A prompt whose command and options stay the same is reworded in place. Any other change withdraws
the work, and the new text is then taken like a new message.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

import anyio

from bot.branches.branch import Branch
from bot.branches.records import Accepted, Answer, RunStarted, ShellBegun, Withdrawn
from bot.branches.run_log import shell_runs
from bot.chat import prompts
from bot.chat.access import require_access
from bot.chat.commands.run import shell_command
from bot.chat.commands.table import Invoked, parse_command
from bot.chat.events import DeletionEvent, EditEvent, Person, Place
from bot.chat.job_records import (
    CompactConversation,
    JobRunStarted,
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
from bot.chat.prompts import Options, split_options
from bot.chat.records import (
    EventHandled,
    Retracted,
    ThreadBound,
    origin_of,
)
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
_SECONDS_TO_END = 30
_RECENT = timedelta(minutes=15)
_MOST_REREAD = 10  # messages of talk in one thread
_State = Literal["pending", "running", "cut short"]


@dataclass(frozen=True)
class _Copy:
    """A message as one branch has it. Each racer has its own copy."""

    entry: str
    said: Accepted
    state: _State
    """The model has it unless it is pending. A run that stopped or failed was cut short."""

    @property
    def is_sent(self) -> bool:
        return self.state != "pending"

    @property
    def is_request(self) -> bool:
        """Whether it is a prompt or an `!aside`, and not overheard or quoted."""
        return bool(self.said.lead) or not self.said.background


async def apply_edit(request: Request, edit: EditEvent) -> bool:
    """Apply an edit. Return whether its text is now to be taken as a new message."""
    message = _Message(request.threads, request.require_thread(), edit)
    if message.is_closed() or message.has_seen(edit):
        return False
    if edit.declined:  # its new text is unknown, but the old one no longer holds
        await message.withdraw(_REPLACED, edit.edited)
        return False
    is_addressed = edit.to_bot or parse_command(edit.text) is not None
    if is_addressed and message.was_never_obeyed():
        await message.withdraw(_REPLACED, edit.edited)
        return message.is_talk or is_recent(edit)

    if message.is_prompt or message.is_talk:
        if (task := message.task_in(edit)) is not None:
            await _reword(request, message, edit, task)
            return False
    elif message.race_is_answered() or _command_in(edit) in message.shell_commands:
        return False
    if message.shell_has_begun():
        await message.withdraw(_COMMAND_STOPPED, None)
    else:
        await message.withdraw(_REPLACED, None if message.was_cut_short else edit.edited)
    await message.wait_until_ended()
    if says_stop(edit) and not request.require_thread().has_work_to_stop:
        return False  # the withdrawal has stopped it, and "stop" must not start another run
    return message.is_open_again()


async def apply_deletion(threads: Threads, thread: Thread, deletion: DeletionEvent) -> None:
    await _Message(threads, thread, deletion).withdraw(_DELETED, None)


async def _reword(request: Request, message: "_Message", edit: EditEvent, task: str) -> None:
    """If the new wording is refused, the old one does not hold either."""
    branch = next(iter(message.copies))
    try:
        if message.is_talk:
            context = await collect_background(request, branch, task)
        else:
            require_access(request.access, request.repos, edit, branch)
            prompts.require_size(request, task)
            context = (await prompts.gather(request, branch, Options(), task)).context
    except Problem:
        await message.withdraw(_REPLACED, None if message.was_cut_short else edit.edited)
        raise
    message.reword(edit, context)
    await branch.commit()


class _Message:
    """What a session holds of one chat message, and what is still to be done for it."""

    def __init__(self, threads: Threads, thread: Thread, change: EditEvent | DeletionEvent) -> None:
        """`thread` is the one that the message is in. Its prompt may have gone to a fork."""
        self._jobs = thread.jobs
        self._threads = threads
        self._thread = thread
        self._log = thread.branch.log
        self._post = change.post
        self._origin = origin_of(thread.sender.platform.name, change)
        self.copies = self._open_copies()
        self._commands = self._open_commands()
        copies = [copy for each in self.copies.values() for copy in each]
        asked = [copy for copy in copies if not copy.said.background]
        self.is_prompt = bool(asked)
        self.is_talk = bool(copies) and not (asked or self._commands)
        states = {copy.state for copy in asked}
        has_reply = any(self._branch_of(entry).under_way for entry in self._accepted())
        self.was_cut_short = has_reply and "cut short" in states and "running" not in states
        """A model began on it, and its run stopped or failed. No edit starts that run again."""
        self.shell_commands = [
            job.said.text for job in self._commands.values() if isinstance(job, RunShell)
        ]
        self._lead = (asked or copies)[-1].said.lead if copies else ""

    def is_closed(self) -> bool:
        """Whether its work was withdrawn for good, as by a deletion."""
        return any(each.edited is None for each in self._retractions())

    def has_seen(self, edit: EditEvent) -> bool:
        """Whether the log has this version of the message or a later one."""
        obeyed = self._log.tree.everything.records(EventHandled).values()
        times = [each.edited for each in obeyed if each.origin == self._origin]
        times += [each.edited for each in self._accepted().values()]
        times += [each.edited for each in self._retractions()]
        return any(time and edit.edited and time >= edit.edited for time in times)

    def task_in(self, edit: EditEvent) -> str | None:
        """Return the new wording, or None if the message now asks for another kind of work."""
        if not edit.text.startswith(self._lead):
            return None
        task = edit.text.removeprefix(self._lead)
        if not (task.strip() or edit.attachments):
            return None
        is_command = parse_command(task) or says_stop(edit)
        is_rerouted = bool(is_command) or edit.to_other or split_options(task)[0] != Options()
        is_rerouted |= self._thread.branch.target.unsure  # the new text may say which repository
        return None if self.is_prompt and is_rerouted else task

    def shell_has_begun(self) -> bool:
        branch = self._thread.branch
        runs = {
            each.run for each in branch.own(JobRunStarted).values() if each.name in self._commands
        }
        return any(each.run in runs for each in branch.own(ShellBegun).values())

    def race_is_answered(self) -> bool:
        """Whether it began a race in which only the checks are left."""
        return not self.is_prompt and any(isinstance(j, RunRace) for j in self._commands.values())

    def is_open_again(self) -> bool:
        """Whether an edit withdrew its work, and nothing has been done for it since."""
        return isinstance(self._last_decision(), Retracted) and not self.is_closed()

    def was_never_obeyed(self) -> bool:
        return self._last_decision() is None

    def reword(self, edit: EditEvent, context: PromptContext) -> None:
        """Store the new wording wherever the message still is, now that it has been read."""
        copies = self._open_copies()
        # A run may have ended while the new wording was read. The edit came in time for it.
        for branch in self.copies.keys() - copies.keys() if self.is_prompt else ():
            copies[branch] = [replace(copy, state="running") for copy in self.copies[branch]]
        with self._log.together():
            changed = [
                each for each in copies if self._reword_in(each, copies[each], edit, context)
            ]
            if changed and context.notes and self.is_prompt:
                self._jobs.post_message(self._thread.branch, edit, "\n".join(context.notes))
        for branch in changed:
            self._steer(branch)
            thread = self._threads.of(branch)
            if thread and thread.run and any(copy.state == "running" for copy in copies[branch]):
                branch.notify(Note(_REWORDED.format(name=edit.author.name)))

    async def withdraw(self, note: str, edited: datetime | None) -> None:
        """Take the message from the model, end its jobs, and tell the thread with `note`.

        `edited` is the time of the edit that does so, or None to withdraw it for good.
        """
        copies, commands = self._open_copies(), self._open_commands()
        if not (copies or commands):
            return
        every = [copy for each in copies.values() for copy in each]
        asker = self._asker(every, commands)
        names = {*commands, *(name for branch in copies for name in self._asks_in(branch))}
        jobs = [job for job in self._jobs.active(None, *STOPPABLE) if job.name in names]
        with self._log.together():
            for branch in copies:
                self._withdraw_from(branch, copies[branch])
            if commands or any(copy.is_request for copy in every):
                self._thread.branch.record(Retracted(origin=self._origin, edited=edited))
            if asker:
                self._end(jobs, asker, note.format(name=asker.person.name))
        for branch in copies:
            self._steer(branch)
        await self._thread.branch.commit()

    async def wait_until_ended(self) -> None:
        """A thread has room for one race and one summary, so the withdrawn one must end first."""
        with anyio.move_on_after(_SECONDS_TO_END):
            for job in self._jobs.active(
                self._thread.branch, RunRace, PushCommits, CompactConversation
            ):
                if job.requester.post == self._post:
                    await job.work_ended.wait()

    def _reword_in(
        self, branch: Branch, copies: list[_Copy], edit: EditEvent, context: PromptContext
    ) -> bool:
        """Return whether the wording has changed."""
        # A reply may have quoted a prompt, and then the prompt is the copy to correct.
        latest = ([copy for copy in copies if not copy.said.background] or copies)[-1]
        new = context.said
        old, is_talk = latest.said, latest.said.background
        if (old.text, old.files) == (branch.secrets.mask(new.text), new.files):
            return False
        asks = [job for job in self._asks_in(branch).values() if job.prompt == latest.entry]
        is_queued = any(job.queued for job in self._waiting_asks(branch) if job in asks)
        self._withdraw_pending(branch, copies)
        background = () if is_talk else _accept_unknown(branch, context.background)
        update = {"text": new.text, "files": new.files, "edited": edit.edited}
        if latest.is_sent:
            update |= {"corrects": old.text, "original": latest.entry}
            update |= {"replaces": None, "time": new.time}
        else:
            update |= {"replaces": old.replaces or latest.entry}
        entry = branch.accept(old.model_copy(update=update))
        if asks or (latest.state == "running" and not is_talk and self._threads.of(branch)):
            job = RunPrompt(prompt=entry, queued=is_queued, background=background)
            self._jobs.enqueue(branch, edit, job)
        return True

    def _withdraw_from(self, branch: Branch, copies: list[_Copy]) -> None:
        self._withdraw_pending(branch, copies)
        if sent := [copy for copy in copies if copy.is_sent]:
            for copy in sent:
                if copy.said.background:  # or an undo would give a first discussion again
                    branch.record(Withdrawn(entry=copy.entry))
            notice = Accepted(
                speaker=sent[-1].said.speaker,
                speaker_id=sent[-1].said.speaker_id,
                text="",
                corrects=sent[-1].said.text,
                original=sent[-1].entry,
                background=True,
                belongs_to="prompt",
            )
            branch.accept(notice)

    def _withdraw_pending(self, branch: Branch, copies: list[_Copy]) -> None:
        """Withdraw what the model has not got: the copies, and the background of each."""
        entries = [copy.entry for copy in copies]
        entries += [entry for job in self._asks_in(branch).values() for entry in job.background]
        for entry in branch.pending.keys() & entries:
            branch.record(Withdrawn(entry=entry))

    def _end(self, jobs: list[Job[JobSpec]], asker: Requester, note: str) -> None:
        """Stop the jobs. A run shows the note in its own post, and otherwise it gets a post."""
        self._jobs.stop(jobs, note)
        if not any(job.run_id for job in jobs):
            self._jobs.post_message(self._thread.branch, asker, note)

    def _steer(self, branch: Branch) -> None:
        thread = self._threads.of(branch)
        if thread and thread.run:
            thread.run.steer()
        for racer in self._thread.racers:
            if racer.branch is branch:
                racer.run.steer()

    def _asker(self, copies: list[_Copy], commands: dict[str, JobSpec]) -> Requester | None:
        """Return who asked for the work, or None if none waits or runs."""
        for owed in unfinished_jobs(self._thread.branch).values():
            if owed.name in commands:
                return owed.asker
        asked = (c.said for c in copies if not (c.said.background or c.state == "cut short"))
        people = (Person(said.speaker_id or "", said.speaker or "") for said in asked)
        return next((Requester(place=self._thread.place, person=each) for each in people), None)

    def _accepted(self) -> dict[str, Accepted]:
        """Return each wording and copy since the work was last withdrawn, oldest first."""
        everything = self._log.tree.everything
        said, retractions = everything.records(Accepted), everything.records(Retracted)
        found: dict[str, Accepted] = {}
        for entry in everything:
            if entry.id in retractions and retractions[entry.id].origin == self._origin:
                found = {}
            elif (each := said.get(entry.id)) and self._origin in (each.origin, each.copy_of):
                found[entry.id] = each
        return found

    def _retractions(self) -> list[Retracted]:
        retractions = self._thread.branch.own(Retracted).values()
        return [each for each in retractions if each.origin == self._origin]

    def _last_decision(self) -> Record | None:
        """Return the latest record that took the message as a request, or withdrew it."""
        everything = self._log.tree.everything
        asked = {key: said for key, said in self._accepted().items() if not said.background}
        obeyed = {
            key: each for key, each in everything.records(EventHandled).items() if not each.blank
        }
        records: dict[str, Accepted | EventHandled | Retracted]
        records = {**obeyed, **everything.records(Retracted), **asked}
        found = (records.get(entry.id) for entry in reversed(everything))
        return next((each for each in found if each and each.origin == self._origin), None)

    def _open_copies(self) -> dict[Branch, list[_Copy]]:
        """Return the copies that can still be changed, oldest first."""
        copies = defaultdict[Branch, list[_Copy]](list)
        for entry, said in self._accepted().items():
            branch = self._branch_of(entry)
            if entry in branch.pending:
                copies[branch].append(_Copy(entry, said, "pending"))
            elif (state := _unanswered(branch).get(entry)) and _can_correct(branch, entry, said):
                copies[branch].append(_Copy(entry, said, state))
        return dict(copies)

    def _branch_of(self, entry: str) -> Branch:
        return self._thread.branch.relative(self._log.tree.entries[entry].branch)

    def _asks_in(self, branch: Branch) -> dict[str, RunPrompt]:
        """Return the unsettled jobs for any wording of the prompt, by name."""
        entries, jobs = self._accepted(), _open_jobs(branch).items()
        return {name: j for name, j in jobs if isinstance(j, RunPrompt) and j.prompt in entries}

    def _waiting_asks(self, branch: Branch) -> list[RunPrompt]:
        begun = {each.name for each in branch.own(JobRunStarted).values()}
        return [job for name, job in self._asks_in(branch).items() if name not in begun]

    def _open_commands(self) -> dict[str, JobSpec]:
        """Return the jobs of the message's command that can still be stopped, by name."""
        branch = self._thread.branch
        jobs = self._jobs.active(branch, RunShell, RunRace, PushCommits, CompactConversation)
        own = (job for job in jobs if job.requester.post == self._post)
        return {job.name: job.spec for job in own if job.name in _open_jobs(branch)}


def is_recent(edit: EditEvent) -> bool:
    """Whether it is new enough to start work. Discord repeats an old edit with a pin."""
    return edit.edited is not None and datetime.now(UTC) - edit.edited < _RECENT


def unfinished_messages(branch: Branch) -> list[tuple[Place, str]]:
    """Return the messages that a branch's unsettled work comes from, then its latest talk."""
    jobs = (RunPrompt, RunShell, RunRace, PushCommits, CompactConversation)
    askers = (owed.asker for owed in unfinished_jobs(branch).values() if isinstance(owed.job, jobs))
    found = {asker.post: asker.place for asker in askers if asker.post}
    # An aside that has no lead came by the slash command, and so is no post.
    obeyed = {each.origin for each in branch.own(EventHandled).values()}
    posted = (said for said in branch.pending.values() if said.lead or said.origin not in obeyed)
    talk = [said.origin for said in posted if said.background and said.origin]
    if found and (bound := branch.own_entries.latest(ThreadBound)):
        for origin in talk[-_MOST_REREAD:]:
            found.setdefault(origin.rpartition(":")[2], bound.place)
    return [(place, post) for post, place in found.items()]


def _command_in(edit: EditEvent) -> str | None:
    found = parse_command(edit.text)
    if isinstance(found, Invoked) and found.command.name == "sh":
        return shell_command(found.text)
    return None


def _can_correct(branch: Branch, entry: str, said: Accepted) -> bool:
    """Whether the model is to hear of a change to a message that it already has.

    A stranger must not be able to reach into a run, and a `!sh` that it was told of has ended.
    """
    if not said.background:
        return True
    is_withdrawn = Withdrawn(entry=entry) in branch.own(Withdrawn).values()
    return said.source == "user" and not (is_withdrawn or said.text.startswith("!sh "))


def _open_jobs(branch: Branch) -> dict[str, JobSpec]:
    """Return the unsettled jobs by name, without those whose run is answered or stopped."""
    ended = {each.run for each in branch.own(Answer).values()}
    ended |= {each.work for each in branch.own(StopRequested).values()}
    over = {each.name for each in branch.own(JobRunStarted).values() if each.run in ended}
    return {
        owed.name: owed.job for owed in unfinished_jobs(branch).values() if owed.name not in over
    }


def _unanswered(branch: Branch) -> dict[str, _State]:
    """Return the entries that the model has got since it last finished an answer."""
    answers, by_shell = branch.answers, shell_runs(branch)
    run = next(reversed(branch.own(RunStarted)), None)
    is_stopping = any(each.work == run for each in branch.own(StopRequested).values())
    state: _State = "cut short" if is_stopping else "running"
    sent: dict[str, _State] = {}
    for entry in reversed(branch.path):
        if answer := answers.get(entry.id):
            if answer.outcome == "finished" and answer.run not in by_shell:
                break
            state = "cut short"
        elif isinstance(entry, MessageEntry):
            sent |= dict.fromkeys(entry.sources, state)
    return sent


def _accept_unknown(branch: Branch, background: list[Accepted]) -> tuple[str, ...]:
    """Accept the background of a new wording, except what the model has or is about to get."""
    withdrawn = {each.entry for each in branch.own(Withdrawn).values()}
    known = {said.text for key, said in branch.own(Accepted).items() if key not in withdrawn}
    new = (said for said in background if branch.secrets.mask(said.text) not in known)
    return tuple(branch.accept(said.model_copy(update={"belongs_to": "prompt"})) for said in new)
