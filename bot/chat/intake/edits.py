"""Applies a message's edit or deletion to the work that is not done yet.

A prompt whose command and options stay the same is reworded in place. Any other change withdraws
the work, and the new text is then taken like a new message.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import anyio

from bot.branches.branch import Branch
from bot.branches.records import Accepted, Answer, RunStarted, ShellBegun, Withdrawn
from bot.chat.commands.run import shell_command
from bot.chat.commands.table import Invoked, parse_command
from bot.chat.desk import Desk
from bot.chat.incoming import Deleted, Edited, Person, Place
from bot.chat.intake.admission import require_access
from bot.chat.intake.request import Request
from bot.chat.intake.routing import says_stop
from bot.chat.jobs.duties import unsettled
from bot.chat.jobs.jobs import Asker, Asking, Compacting, Job, Pushing, Racing, Shelling
from bot.chat.prompts import prompts
from bot.chat.prompts.hearing import Heard, hear_talk
from bot.chat.prompts.options import Options, split_options
from bot.chat.records import Begun, Obeyed, Retracted, Stopping, address
from bot.chat.threads.lookup import Threads
from bot.chat.threads.thread import Thread
from bot.problem import Problem
from bot.render.view import Note
from bot.sessions.entries import MessageEntry, Record

_DELETED = "The message from {name} was deleted, so I have withdrawn that request."
_REPLACED = "{name} edited their message, so I have withdrawn what it asked before."
_REWORDED = "{name} edited their message."
_COMMAND_STOPPED = "{name} edited this command after it began, so I stopped it. Send it again."
_SECONDS_TO_END = 30
_RECENT = timedelta(minutes=15)
_MOST_REREAD = 10  # messages of talk in one thread


@dataclass(frozen=True)
class _Copy:
    """A message as one branch has it. Each racer has its own copy."""

    entry: str
    said: Accepted
    is_sent: bool
    """Whether the model has it, in a run that is still going on."""


async def follow_edit(request: Request, edit: Edited) -> bool:
    """Apply an edit. Return whether its text is now to be taken as a new message."""
    is_addressed = edit.to_bot or parse_command(edit.text) is not None
    message = _Message(request.desk, request.threads, request.thread, edit)
    if message.has_seen(edit):
        return False
    if edit.declined:  # its new text is unknown, but the old one no longer holds
        message.withdraw(_REPLACED, edit.edited)
        await request.thread.branch.commit()
        return False
    if message.is_prompt or message.is_talk:
        task = message.task_in(edit)
        is_promoted = message.is_talk and is_addressed and not message.lead
        if task is not None and not is_promoted:
            await _reword(request, message, edit, task)
            return False
    elif shell := message.shell:
        if _command_in(edit) == shell.said.text:
            return False
        if message.shell_has_begun():
            message.withdraw(_COMMAND_STOPPED, for_good=True)
            await request.thread.branch.commit()
            return False
    elif message.race_is_answered():
        return False
    message.withdraw(_REPLACED, edit.edited)
    await request.thread.branch.commit()
    await message.wait_until_ended()
    return message.is_open_again() or (
        is_addressed and is_recent(edit) and message.was_never_obeyed()
    )


async def follow_deletion(desk: Desk, threads: Threads, thread: Thread, gone: Deleted) -> None:
    _Message(desk, threads, thread, gone).withdraw(_DELETED, for_good=True)
    await thread.branch.commit()


async def _reword(request: Request, message: "_Message", edit: Edited, task: str) -> None:
    """If the new wording is refused, the old one does not hold either."""
    desk, branch = request.desk, next(iter(message.copies))
    try:
        if message.is_talk:
            heard = await hear_talk(desk, branch, edit, task)
        else:
            require_access(desk, edit, branch)
            prompts.require_size(request, task)
            heard = (await prompts.gather(desk, branch, edit, Options(), task)).heard
    except Problem:
        message.withdraw(_REPLACED, edit.edited)
        raise
    else:
        message.reword(edit, heard)
    finally:
        await branch.commit()


class _Message:
    """What a session holds of one chat message, and what is still to be done for it."""

    def __init__(
        self, desk: Desk, threads: Threads, thread: Thread, change: Edited | Deleted
    ) -> None:
        """`thread` is the one that the message is in. Its prompt may have gone to a fork."""
        self._desk = desk
        self._threads = threads
        self._thread = thread
        self._log = thread.branch.log
        self._post = change.post
        self._origin = origin_of(desk, change.place, change.post)
        self.copies = self._open_copies()
        said = [copy.said for copies in self.copies.values() for copy in copies]
        asked = [each for each in said if not each.background]
        self.is_prompt, self.is_talk = bool(asked), bool(said) and not asked
        self.lead = (asked or said)[-1].lead if said else ""
        self._commands = self._open_commands()
        self.is_talk &= not self._commands
        self.shell = next((j for j in self._commands.values() if isinstance(j, Shelling)), None)

    def has_seen(self, edit: Edited) -> bool:
        """Whether the log has this version of the message or a later one, or its deletion."""
        retractions = self._retractions()
        said = [*self._accepted().values(), *([self.shell.said] if self.shell else [])]
        times = [each.edited for each in said] + [each.edited for each in retractions]
        is_gone = any(each.edited is None for each in retractions)
        return is_gone or any(time and edit.edited and time >= edit.edited for time in times)

    def task_in(self, edit: Edited) -> str | None:
        """Return the new wording, or None if the message now asks for another kind of work."""
        if not edit.text.startswith(self.lead):
            return None
        task = edit.text.removeprefix(self.lead)
        if not (task.strip() or edit.attachments):
            return None
        is_command = parse_command(task) or says_stop(edit)
        is_rerouted = bool(is_command) or edit.to_other or split_options(task)[0] != Options()
        is_rerouted |= self._thread.branch.target.unsure  # the new text may say which repository
        return None if self.is_prompt and is_rerouted else task

    def shell_has_begun(self) -> bool:
        branch = self._thread.branch
        runs = {each.run for each in branch.own(Begun).values() if each.name in self._commands}
        return any(each.run in runs for each in branch.own(ShellBegun).values())

    def race_is_answered(self) -> bool:
        """Whether it began a race in which only the checks are left."""
        return not self.is_prompt and any(isinstance(j, Racing) for j in self._commands.values())

    def is_open_again(self) -> bool:
        """Whether an edit withdrew its work, and nothing has been done for it since."""
        return isinstance(self._last_decision(), Retracted)

    def was_never_obeyed(self) -> bool:
        return self._last_decision() is None

    def reword(self, edit: Edited, heard: Heard) -> None:
        """Store the new wording wherever the message still is, now that it has been read."""
        copies = self._open_copies()
        # A run may have ended while the new wording was read. The edit came in time for it.
        for branch in self.copies.keys() - copies.keys() if self.is_prompt else ():
            if _was_finished(branch):
                copies[branch] = [_Copy(c.entry, c.said, True) for c in self.copies[branch]]
        with self._log.together():
            changed = [each for each in copies if self._reword_in(each, copies[each], edit, heard)]
            if changed and heard.notes and self.is_prompt:
                self._desk.tell(self._thread.branch, edit, "\n".join(heard.notes))
        for branch in changed:
            self._steer(branch)
            thread = self._threads.of(branch)
            if thread and thread.run and any(copy.is_sent for copy in copies[branch]):
                thread.stage.show(Note(_REWORDED.format(name=edit.author.name)))

    def withdraw(
        self, note: str, edited: datetime | None = None, *, for_good: bool = False
    ) -> None:
        """Take the message from the model, end its jobs, and tell the thread with `note`."""
        copies, commands = self._open_copies(), self._open_commands()
        said = [copy.said for each in copies.values() for copy in each]
        asker = self._asker([each for each in said if not each.background], commands)
        jobs = {branch: dict[str, Job](self._asks_in(branch)) for branch in copies}
        jobs[self._thread.branch] = {**jobs.get(self._thread.branch, {}), **commands}
        with self._log.together():
            for branch in copies:
                self._withdraw_from(branch, copies[branch])
            if asker or any(each.origin == self._origin for each in said if each.lead):
                time = None if for_good else edited
                self._thread.branch.record(Retracted(origin=self._origin, edited=time))
            if asker:
                self._end(jobs, asker, note.format(name=asker.person.name))
        for branch in copies:
            self._steer(branch)

    async def wait_until_ended(self) -> None:
        """A thread has room for one race and one summary, so the withdrawn one must end first."""
        with anyio.move_on_after(_SECONDS_TO_END):
            while any(not isinstance(job, Shelling) for job in self._open_commands().values()):
                await anyio.sleep(0.05)

    def _reword_in(self, branch: Branch, copies: list[_Copy], edit: Edited, heard: Heard) -> bool:
        """Return whether the wording has changed."""
        latest, new = copies[-1], heard.said
        old, is_talk = latest.said, latest.said.background
        if (old.text, old.files) == (branch.secrets.mask(new.text), new.files):
            return False
        asks = [job for job in self._asks_in(branch).values() if job.prompt == latest.entry]
        is_queued = any(job.queued for job in self._waiting_asks(branch) if job in asks)
        self._withdraw_pending(branch, copies)
        background = () if is_talk else _accept_unknown(branch, heard.background)
        update = {"text": new.text, "files": new.files, "edited": edit.edited}
        if latest.is_sent:
            place = {"corrects": old.text, "replaces": None, "time": new.time}
        else:
            place = {"replaces": old.replaces or latest.entry}
        entry = branch.accept(old.model_copy(update=update | place))
        if asks or (latest.is_sent and self._threads.of(branch)):
            job = Asking(prompt=entry, queued=is_queued, background=background)
            self._desk.duties.owe(branch, edit, job)
        return True

    def _withdraw_from(self, branch: Branch, copies: list[_Copy]) -> None:
        self._withdraw_pending(branch, copies)
        if sent := [copy.said for copy in copies if copy.is_sent]:
            notice = Accepted(
                speaker=sent[-1].speaker,
                speaker_id=sent[-1].speaker_id,
                text="",
                corrects=sent[-1].text,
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

    def _end(self, jobs: dict[Branch, dict[str, Job]], asker: Asker, note: str) -> None:
        """A run that is stopped shows the note in its own post."""
        threads = {branch: self._threads.of(branch) for branch in jobs}
        shown = [each.withdraw(jobs[branch], note) for branch, each in threads.items() if each]
        if not any(shown):
            self._desk.tell(self._thread.branch, self._desk.on_behalf_of(asker), note)

    def _steer(self, branch: Branch) -> None:
        thread, race = self._threads.of(branch), self._thread.race
        if thread and thread.run:
            thread.run.steer()
        for racer in race.racers if race else ():
            if racer.branch is branch:
                racer.run.steer()

    def _asker(self, asked: list[Accepted], commands: dict[str, Job]) -> Asker | None:
        """Return who asked for the work, or None if the message asks for none."""
        for owed in unsettled(self._thread.branch).values():
            if owed.name in commands:
                return owed.asker
        people = (Person(said.speaker_id or "", said.speaker or "") for said in asked)
        return next((Asker(place=self._thread.place, person=each) for each in people), None)

    def _accepted(self) -> dict[str, Accepted]:
        said = self._log.tree.everything.records(Accepted).items()
        return {key: each for key, each in said if self._origin in (each.origin, each.copy_of)}

    def _retractions(self) -> list[Retracted]:
        retractions = self._thread.branch.own(Retracted).values()
        return [each for each in retractions if each.origin == self._origin]

    def _last_decision(self) -> Record | None:
        """Return the latest record that took the message as a request, or withdrew it."""
        everything = self._log.tree.everything
        asked = {key: said for key, said in self._accepted().items() if not said.background}
        records: dict[str, Accepted | Obeyed | Retracted]
        records = {**everything.records(Obeyed), **everything.records(Retracted), **asked}
        found = (records.get(entry.id) for entry in reversed(everything))
        return next((each for each in found if each and each.origin == self._origin), None)

    def _open_copies(self) -> dict[Branch, list[_Copy]]:
        """Return the copies that can still be changed, oldest first."""
        copies = defaultdict[Branch, list[_Copy]](list)
        for entry, said in self._accepted().items():
            branch = self._thread.branch.relative(self._log.tree.entries[entry].branch)
            if entry in branch.pending:
                copies[branch].append(_Copy(entry, said, is_sent=False))
            elif not said.background and entry in _sent_in_open_run(branch):
                copies[branch].append(_Copy(entry, said, is_sent=True))
        return dict(copies)

    def _asks_in(self, branch: Branch) -> dict[str, Asking]:
        """Return the unsettled jobs for any wording of the prompt, by name."""
        entries, jobs = self._accepted(), _open_jobs(branch).items()
        return {name: j for name, j in jobs if isinstance(j, Asking) and j.prompt in entries}

    def _waiting_asks(self, branch: Branch) -> list[Asking]:
        begun = {each.name for each in branch.own(Begun).values()}
        return [job for name, job in self._asks_in(branch).items() if name not in begun]

    def _open_commands(self) -> dict[str, Job]:
        """Return the jobs of the message's command that can still be stopped, by name."""
        thread, jobs = self._thread, _open_jobs(self._thread.branch)
        kinds = {Shelling: True, Racing: thread.race, Pushing: thread.pushes}
        going = kinds | {Compacting: thread.compacting}
        own = (o for o in unsettled(thread.branch).values() if o.asker.post == self._post)
        return {
            each.name: each.job for each in own if each.name in jobs and going.get(type(each.job))
        }


def origin_of(desk: Desk, place: Place, post: str) -> str:
    return address(desk.platform.name, place.channel, post)


def is_recent(edit: Edited) -> bool:
    """Whether it is new enough to start work. Discord repeats an old edit with a pin."""
    return edit.edited is not None and datetime.now(UTC) - edit.edited < _RECENT


def unfinished_messages(thread: Thread) -> list[tuple[Place, str]]:
    """Return the messages that a thread's unsettled work comes from, then its latest talk."""
    branch, place = thread.branch, thread.place
    jobs = (Asking, Shelling, Racing, Pushing, Compacting)
    askers = (owed.asker for owed in unsettled(branch).values() if isinstance(owed.job, jobs))
    found = {asker.post: asker.place for asker in askers if asker.post}
    # An aside that has no lead came by the slash command, and so is no post.
    obeyed = {each.origin for each in branch.own(Obeyed).values()}
    posted = (said for said in branch.pending.values() if said.lead or said.origin not in obeyed)
    talk = [said.origin for said in posted if said.background and said.origin]
    for origin in talk[-_MOST_REREAD:] if found else ():
        found.setdefault(origin.rpartition(":")[2], place)
    return [(place, post) for post, place in found.items()]


def _command_in(edit: Edited) -> str | None:
    found = parse_command(edit.text)
    if isinstance(found, Invoked) and found.command.name == "sh":
        return shell_command(found.text)
    return None


def _open_jobs(branch: Branch) -> dict[str, Job]:
    """Return the unsettled jobs by name, without those whose run is answered or stopped."""
    ended = {each.run for each in branch.own(Answer).values()}
    ended |= {each.work for each in branch.own(Stopping).values()}
    over = {each.name for each in branch.own(Begun).values() if each.run in ended}
    return {owed.name: owed.job for owed in unsettled(branch).values() if owed.name not in over}


def _sent_in_open_run(branch: Branch) -> set[str]:
    """Return the entries that the model got in a run that is neither answered nor stopped."""
    sent = set[str]()
    for entry in reversed(branch.own_entries):
        if Answer.is_kind_of(entry):
            break
        if isinstance(entry, MessageEntry):
            sent.update(entry.sources)
    run = next(reversed(branch.own(RunStarted)), None)
    return set() if any(each.work == run for each in branch.own(Stopping).values()) else sent


def _was_finished(branch: Branch) -> bool:
    answer = branch.own_entries.latest(Answer)
    return answer is not None and answer.outcome == "finished"


def _accept_unknown(branch: Branch, background: list[Accepted]) -> tuple[str, ...]:
    """Accept the background of a new wording, except what the model has or is about to get."""
    withdrawn = {each.entry for each in branch.own(Withdrawn).values()}
    known = {said.text for key, said in branch.own(Accepted).items() if key not in withdrawn}
    new = (said for said in background if branch.secrets.mask(said.text) not in known)
    return tuple(branch.accept(said.model_copy(update={"belongs_to": "prompt"})) for said in new)
