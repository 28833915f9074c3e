"""A chat thread: the branch that it is bound to, who takes part, and what is going on in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile

import anyio

from bot.agent.signal import CancelSignal
from bot.branches.attachments import plain_name
from bot.branches.branch import Branch
from bot.branches.observer import Audience
from bot.branches.race import Racer
from bot.branches.records import AcceptedMessage, Answer
from bot.branches.run import Run
from bot.branches.run_log import is_answer
from bot.branches.setup_proposals import record_proposal
from bot.chat import mcp_questions
from bot.chat.comment_proposals import propose_comment
from bot.chat.events import ChatEvent, Person
from bot.chat.host_questions import HostQuestions
from bot.chat.job_records import (
    CHECKING,
    CallMcpTool,
    CompactConversation,
    JobQueued,
    JobSpec,
    PushCommits,
    RunPrompt,
    RunRace,
    RunShell,
)
from bot.chat.jobs import Job, JobRunner
from bot.chat.live_posts import LivePosts, PostLog, Subject
from bot.chat.proposals import propose
from bot.chat.records import EventHandled, Muted, Participant, Posted, ThreadBound, is_muted
from bot.chat.run_posts import RunPosts, RunSubject
from bot.chat.run_queue import RunQueue
from bot.chat.sender import Sender
from bot.chat.tasks import ChatTasks
from bot.disk import sync_paths
from bot.forge.forges import Forges
from bot.notices import Announcement, Note, Notice
from bot.problem import Problem
from bot.render.page import Button, Page
from bot.render.text.blocks import MessageText
from bot.render.view import View
from bot.sessions.entries import MessageEntry
from bot.workspace.api import (
    McpCall,
    Offer,
    Propose,
    ProposeComment,
    ProposeSetup,
    ProposeThread,
    Remember,
    ReportFinding,
)

STOPPABLE = (RunPrompt, RunShell, CallMcpTool, CompactConversation, RunRace, PushCommits, *CHECKING)
"""The kinds of job that `!stop`, an edit or a deletion can stop."""

_MOST_FILES = 10  # that one run may send
_UPLOAD_SECONDS = 60


@dataclass
class _ShownRun:
    run: Run
    posts: RunPosts
    files_sent: int = 0


class Thread:
    """One of the bot's threads. It is its branch's observer, and lives as long as the branch."""

    is_thread = True

    def __init__(
        self,
        branch: Branch,
        bound: ThreadBound,
        sender: Sender,
        tasks: ChatTasks,
        jobs: JobRunner,
        forges: Forges,
    ) -> None:
        self.branch = branch
        self.place = bound.place
        self.opener = bound.opener
        self.sender = sender
        self.tasks = tasks
        self.jobs = jobs
        self.queue = RunQueue(branch, jobs)
        self.hosts = HostQuestions(branch, sender, tasks, jobs)
        self.racers: list[Racer] = []
        """The racers of the race in progress."""
        self.last_requester: ChatEvent | None = None
        """The latest event that set work going. Notices between runs are posted for its author."""
        self.caught_up = anyio.Event()
        """Work waits for this after a restart, since someone may have said `!stop` meanwhile."""
        self.caught_up.set()
        self._forges = forges
        self._shown: _ShownRun | None = None
        self._earlier_posts_final = anyio.Event()
        self._earlier_posts_final.set()
        self._final_by_name: dict[str, anyio.Event] = {}
        """For the live posts that are being delivered, the event that is set once they are."""

    # What is going on

    @property
    def run(self) -> Run | None:
        """The run in progress. One that has ended, and only saves its files, does not count."""
        return self._shown.run if self._shown and not self._shown.run.has_ended else None

    @property
    def in_mid_run(self) -> bool:
        """Whether a run or a summary is going on, or is waiting to."""
        return self.is_busy_with(RunPrompt, RunShell, CompactConversation)

    @property
    def has_work_to_stop(self) -> bool:
        return self.is_busy_with(*STOPPABLE)

    def is_busy_with(self, *kinds: type[JobSpec]) -> bool:
        """Return whether a job of one of these kinds works or waits here."""
        return self.jobs.is_busy(self.branch, *kinds)

    def stop(self, note: str) -> bool:
        """Stop all work here, and hold the waiting prompts. Return whether there was any."""
        had_work = self.has_work_to_stop
        self.queue.note_skipped_commands()
        self.jobs.stop(self.jobs.active(self.branch, *STOPPABLE), note)
        return had_work

    async def wait_until_current(self) -> None:
        """Wait until missed messages are read, and no edit of a handled message is in progress.

        An edit may withdraw a job and queue another in its place, which nothing may overtake.
        """
        await self.caught_up.wait()
        if edits := self.branch.services.edits:
            await edits.wait_for({each.origin for each in self.branch.own(EventHandled).values()})

    # Who takes part

    def is_owned_by(self, person: Person) -> bool:
        """Return whether a person started the thread. One that an app started is everyone's."""
        requesters = (queued.asker.person for queued in self.branch.own(JobQueued).values())
        return person.id == self.opener or any(
            each.bot and each.id == self.opener for each in requesters
        )

    def has_participant(self, person: Person) -> bool:
        return any(each.user == person.id for each in self.branch.own(Participant).values())

    def add_participant(self, person: Person, *, addressed: bool) -> None:
        """Record that a person has addressed the bot here, or else has been told how to."""
        participant = Participant(user=person.id, addressed=addressed)
        if participant not in self.branch.own(Participant).values():
            self.branch.record(participant)

    def listens_to(self, person: Person) -> bool:
        """Return whether a person's message is a prompt here even without a mention."""
        if is_muted(self.branch):
            return self._started_muted() and self._awaits_reply_of(person)
        return Participant(user=person.id, addressed=True) in self.branch.own(Participant).values()

    def _started_muted(self) -> bool:
        """Return whether the bot muted itself, which it does before it binds the thread."""
        since = dropwhile(lambda entry: not ThreadBound.is_kind_of(entry), self.branch.own_entries)
        return not any(map(Muted.is_kind_of, since))

    def _awaits_reply_of(self, person: Person) -> bool:
        """Return whether the bot has answered or greeted a person who has said nothing since."""
        accepted = self.branch.own(AcceptedMessage)
        is_due = person.id == self.opener and not self.branch.was_prompted
        is_asking = False  # whether the model has a prompt of theirs that it has not answered
        for entry in self.branch.own_entries:
            if isinstance(entry, MessageEntry):
                sent = (accepted[key] for key in entry.sources if key in accepted)
                is_asking |= any(s.speaker_id == person.id and not s.background for s in sent)
            # A reply shows before its `Answer` is recorded, which may wait for a long `setup`.
            is_reply = isinstance(entry, MessageEntry) and is_answer(entry.message)
            if is_reply or Answer.is_kind_of(entry):
                is_due, is_asking = is_due or is_asking, False
            elif (new := accepted.get(entry.id)) and new.origin and new.speaker_id == person.id:
                is_command = new.background and new.lead.startswith("!")
                # A command or an edit does not use up their reply.
                is_due &= bool(is_command or new.replaces or new.original)
        return is_due

    # Posts

    def pages(self, text: MessageText, *buttons: Button) -> list[Page]:
        """Return one of forkbot's own messages as pages, with the branch's secrets masked."""
        return self.sender.pages(self.branch.secrets, text, *buttons)

    def run_of(self, post: str | None) -> str | None:
        """Return the run, or the job, that one of the bot's posts belongs to."""
        return next((p.run for p in self.branch.own(Posted).values() if p.post == post), None)

    def answer_of(self, post: str | None) -> Answer | None:
        """Return the answer that one of the bot's posts shows, if it shows one."""
        run = self.run_of(post)
        return next((a for a in self.branch.own(Answer).values() if a.run == run), None)

    @contextmanager
    def showing_run(self, job: Job[JobSpec], run: Run) -> Iterator[RunPosts]:
        """Show a run in progress, and give it the branch's notices and files during the block."""
        with self.run_posts(job, run.id, stop=job.signal) as posts:
            self.last_requester, self._shown = job.event, _ShownRun(run, posts)
            self.hosts.reset()
            try:
                yield posts
            finally:
                self._shown = None
                posts.finish()

    @contextmanager
    def run_posts(
        self, job: Job[JobSpec], run: str, stop: CancelSignal | None = None, *, amends: bool = False
    ) -> Iterator[RunPosts]:
        """Yield the live posts of a run, whether it is in progress or is shown from the log."""
        requester, dialect = job.requester, self.sender.platform.dialect
        view = View(is_unattended=requester.unattended)
        subject = RunSubject(run, requester.person.mention, dialect, view)
        with self.live_posts(job, run, subject, stop=stop, amends=amends) as posts:
            yield RunPosts(self.branch, subject, posts)

    @contextmanager
    def live_posts(
        self,
        job: Job[JobSpec],
        name: str,
        subject: Subject,
        *,
        stop: CancelSignal | None = None,
        later_posts_wait: bool = True,
        amends: bool = False,
    ) -> Iterator[LivePosts]:
        """Keep posts in step with a subject during the block, in a subtask of the job.

        They follow the posts before them, but the block never waits for a platform. The log is
        held open only during the block, since a busy Slack can keep the last edit for minutes.
        If the thread takes no posts, `stop` is set, because nobody can see the work or stop it.

        With `amends`, these are the posts of this name that an earlier job has finished. They wait
        only for that job's, and no others wait for them.
        """
        final = anyio.Event()
        earlier_final = self._final_by_name.get(name) if amends else self._earlier_posts_final
        sync = partial(self.tasks.spawn, job.event, partial(sync_paths, self.branch.log.path))
        posts = LivePosts(self.sender, self.place, subject, PostLog(self.branch, name, sync))

        async def deliver() -> None:
            try:
                if earlier_final:
                    await earlier_final.wait()
                if job.tried or amends:
                    await posts.take_over(as_final=amends)
                await posts.deliver()
            except Exception:
                if stop:
                    stop.cancel()
                raise
            finally:
                final.set()
                if self._final_by_name.get(name) is final:
                    del self._final_by_name[name]

        with self.branch.log.writing():
            self._final_by_name[name] = final
            if later_posts_wait and not amends:
                self._earlier_posts_final = final
            self.jobs.start_subtask(job, deliver)
            try:
                yield posts
            finally:
                posts.finish()

    # As the branch's observer

    @property
    def audience(self) -> Audience:
        """The channel as the latest request found it. Before any, it counts as shared."""
        return Audience(self.place.channel, not self.last_requester or self.last_requester.shared)

    def notify(self, notice: Notice) -> None:
        """Show a notice in the run's post. Between runs, a note gets a post of its own."""
        if self._shown and not isinstance(notice, Announcement):
            self._shown.posts.render(notice)
        elif isinstance(notice, Note) and self.last_requester:
            self.jobs.post_message(self.branch, self.last_requester, notice.text)

    def ask_about_host(self, host: str) -> bool:
        self.hosts.wanted_here.add(host)
        return self.last_requester is not None and self.hosts.ask(host, self.last_requester)

    def ask_about_call(self, call: McpCall) -> None:
        if self.last_requester is None:
            raise Problem("That works only during a run.")
        mcp_questions.ask(self.branch, self.sender, self.jobs, self.last_requester, call)

    async def accept_offer(self, offer: Offer) -> str:
        if (shown := self._shown) is None:
            raise Problem("That works only during a run.")
        if isinstance(offer, Propose):
            return await propose(self._forges, self.branch, shown.run.id, offer)
        if isinstance(offer, Remember):
            from bot.chat.memory_proposals import propose_fact  # an idle bot does without it

            return propose_fact(self.branch, shown.run.id, offer.text)
        if isinstance(offer, ProposeComment):
            return await propose_comment(self._forges, self.branch, shown.run.id, offer)
        if isinstance(offer, ProposeSetup):
            return record_proposal(self.branch, shown.run.id, offer)
        if isinstance(offer, ProposeThread):
            from bot.branches.related import record_thread_proposal  # most bots do without it

            return record_thread_proposal(self.branch, shown.run.id, offer)
        if isinstance(offer, ReportFinding):
            from bot.branches.reviews import record_finding  # an idle bot does without it

            return await record_finding(self.branch, offer)
        if shown.files_sent >= _MOST_FILES:
            raise Problem(f"One run may send {_MOST_FILES} files. Put more in an archive.")
        shown.files_sent += 1
        with anyio.move_on_after(_UPLOAD_SECONDS):
            await self.sender.upload(self.place, plain_name(self.branch, offer.name), offer.data)
            return "Sent to the thread."
        raise Problem("The chat service did not take the file in time.")
