"""`Request`, which the function for each command, button and prompt is given."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from bot.branches.branch import Branch, Branches
from bot.branches.cleanup import discard
from bot.branches.records import AcceptedMessage
from bot.chat.access import Access
from bot.chat.events import ButtonEvent, MessageEvent, SlashCommandEvent, UserEvent
from bot.chat.job_records import HandleEvent, JobSpec, OpenThread, PostMessage
from bot.chat.jobs import Job, JobRunner
from bot.chat.records import EventHandled, origin_of
from bot.chat.sender import Sender
from bot.chat.tasks import ChatTasks
from bot.chat.thread import Thread
from bot.chat.threads import Threads
from bot.forge.forges import Forges
from bot.problem import Problem
from bot.render.page import Button, Page
from bot.render.phrases import clip
from bot.render.text.blocks import MessageText

_LONGEST_ECHO = 600  # characters


@dataclass(eq=False, kw_only=True)
class Request:
    """An admitted event, with the means to check it, answer it and queue its jobs.

    The event is recorded as handled in one write with the jobs that it queued. Before that write,
    a restart handles the event again. After it, a restart runs only the jobs.
    """

    event: UserEvent
    thread: Thread | None
    """The bot's thread that the event happened in."""
    event_job: Job[JobSpec] | None = None
    """The job that holds a click or a slash command until it is handled."""
    text: str = ""
    """What follows the command's name."""

    sender: Sender
    tasks: ChatTasks
    jobs: JobRunner
    threads: Threads
    branches: Branches
    access: Access
    forges: Forges

    _branch: Branch | None = field(init=False)
    _handled_entry: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        holder = self.event_job or self.thread
        self._branch = holder.branch if holder else None
        self.platform = self.sender.platform
        self.origin = origin_of(self.platform.name, self.event)
        services = self.branches.services
        self.repos, self.limits, self.models = services.repos, services.limits, services.models
        self._ledger, self.operator_secrets = services.ledger, services.secrets

    # Where it happened

    def require_thread(self) -> Thread:
        """Return the thread, or raise a `Problem` if the event happened outside one."""
        if self.thread is None:
            raise Problem(f"That works inside one of my threads. {self.platform.start_hint}")
        return self.thread

    def branch(self) -> Branch:
        """Return the thread's branch. Outside a thread, this starts a session."""
        if self._branch is None:
            self._branch = self.branches.create()
            self.store_event()
        return self._branch

    def as_accepted(self, text: str, *, background: bool = False) -> AcceptedMessage:
        """Return a text as a message from the event's author, ready for `Branch.accept`."""
        message = self.event if isinstance(self.event, MessageEvent) else None
        has_lead = message and message.text.endswith(text)
        return AcceptedMessage(
            origin=self.origin,
            speaker=self.event.author.name,
            speaker_id=self.event.author.id,
            text=text,
            background=background,
            lead=message.text.removesuffix(text) if message and has_lead else "",
            edited=message.edited if message else None,
        )

    # Permissions

    def require_budget(self) -> None:
        """Raise a `Problem` if the author or the team has used today's budget."""
        self._ledger.check(self.event.author.id)

    def require_maintainer(self, action: str) -> None:
        """Refuse anyone but a maintainer. `action` ends the sentence "Only a maintainer can"."""
        if not self.access.is_maintainer(self.event.author):
            raise Problem(f"Only a maintainer can {action}.")

    def require_owner(self, thread: Thread, action: str) -> None:
        """Refuse anyone but a maintainer and the person who started the thread."""
        person = self.event.author
        if not (thread.is_owned_by(person) or self.access.is_maintainer(person)):
            raise Problem(f"Only a maintainer, or whoever started the thread, can {action}.")

    # Answering

    def reply(self, text: MessageText, *buttons: Button) -> None:
        """Answer for all to see in the bot's own threads, and elsewhere for the author alone."""
        self.reply_with_pages(self._pages(text, *buttons))

    def reply_with_pages(self, pages: list[Page]) -> None:
        if self._branch:
            self.enqueue(PostMessage(pages=tuple(pages)))
        else:
            reply = partial(self.tasks.reply_ephemeral_pages, self.event, pages)
            self.tasks.spawn(self.event, reply)

    def replace_clicked_post(self, click: ButtonEvent, text: MessageText, *buttons: Button) -> None:
        """Edit the post whose button was pressed, without waiting for the platform."""
        place, [page, *_] = self.require_thread().place, self._pages(text, *buttons)
        self.tasks.spawn(click, partial(self.sender.edit, place, click.post, page))

    def echo(self) -> str | None:
        """Return a slash command as a line to post, since the command itself leaves no post."""
        if not isinstance(self.event, SlashCommandEvent):
            return None
        text = clip(self.operator_secrets.mask(self.event.text), _LONGEST_ECHO)
        return f"{self.event.author.name}: {text}"

    def enqueue(self, spec: JobSpec, branch: Branch | None = None) -> None:
        """Queue a job, and record the event as handled in the same write."""
        with self.transaction():
            self.jobs.enqueue(branch or self.branch(), self.event, spec)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Write all that the block records at once, together with the event's being handled."""
        branch = self.branch()
        with branch.log.together():
            yield
            self._record_handled(branch)

    # For the intake

    def store_event(self) -> None:
        """Put a click or a slash command in the log, if there is one. Neither is sent again."""
        event = self.event
        if isinstance(event, MessageEvent) or self.event_job or self._branch is None:
            return
        if isinstance(event, ButtonEvent):
            spec = HandleEvent(id=event.id, post=event.post, action=event.action)
        else:
            spec = HandleEvent(id=event.id, text=event.text)
        with suppress(Problem):  # on a full disk, Stop must still work
            self.event_job = self.jobs.record_event(self._branch, event, spec)

    async def finish(self) -> None:
        """Record the event as handled. A message gets its receipt once that is on disk."""
        if branch := self._branch:
            with branch.log.together():
                self._record_handled(branch)
            message = self.event if isinstance(self.event, MessageEvent) else None
            if message:  # before the wait for the disk, during which its run may already post
                self.sender.owe_sign(message)
            await branch.commit()
            if message:
                self.tasks.spawn(message, partial(self.sender.acknowledge, message))

    async def abandon(self) -> None:
        """End an event that failed or was turned away. A session started for it is deleted."""
        if self._branch and not (self.thread or self._is_handled()):
            await discard(self._branch)
        elif self.event_job:
            self.jobs.complete(self.event_job)

    def _pages(self, text: MessageText, *buttons: Button) -> list[Page]:
        secrets = self._branch.secrets if self._branch else self.operator_secrets
        return self.sender.pages(secrets, text, *buttons)

    def _is_handled(self) -> bool:
        """Return whether the log has the event as handled. A failed write takes that back."""
        return self._branch is not None and self._handled_entry in self._branch.log.tree.entries

    def _record_handled(self, branch: Branch) -> None:
        """Record the event as handled, and queue the opening of a new session's thread."""
        if self._is_handled():
            return
        event = self.event
        edited = event.edited if isinstance(event, MessageEvent) else None
        blank = isinstance(event, MessageEvent) and not (event.text.strip() or event.attachments)
        handled = EventHandled(origin=self.origin, edited=edited, blank=blank)
        self._handled_entry = branch.record(handled)
        if self.event_job:
            self.jobs.complete(self.event_job)
        if self.thread is None:
            opening = OpenThread(title=branch.title or "forkbot", first=self.echo())
            self.jobs.enqueue(branch, event, opening)
