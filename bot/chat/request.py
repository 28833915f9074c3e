"""What a command, a click or a reply is given to work with."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from bot.branches.branch import Branch
from bot.branches.cleanup import discard
from bot.chat.context import ChatContext
from bot.chat.events import ButtonEvent, MessageEvent, SlashCommandEvent, UserEvent
from bot.chat.job_records import HandleEvent, JobSpec, OpenThread, PostMessage
from bot.chat.jobs import Job
from bot.chat.records import EventHandled
from bot.chat.thread import Thread, Threads
from bot.problem import Problem
from bot.render.page import Page
from bot.render.text.blocks import Text


class Request:
    """Until it is concluded, a restart handles its act again. Afterwards, only its jobs."""

    def __init__(
        self,
        desk: ChatContext,
        threads: Threads,
        act: UserEvent,
        here: Thread | None,
        duty: Job[JobSpec] | None,
    ) -> None:
        """`duty` is the act's own job, if a restart has found one."""
        self.desk = desk
        self.threads = threads
        self.act = act
        self.here = here
        """The bot's thread that it happened in."""
        self.text = ""
        """What follows the command's name."""
        self._duty = duty
        self._branch = duty.branch if duty else here.branch if here else None
        self._obeyed: str | None = None

    @property
    def thread(self) -> Thread:
        if self.here is None:
            raise Problem(f"That works inside one of my threads. {self.desk.platform.start_hint}")
        return self.here

    @property
    def _concluded(self) -> bool:
        """By the log, which drops the record again if its step fails."""
        return self._branch is not None and self._obeyed in self._branch.log.tree.entries

    def branch(self) -> Branch:
        """The thread's. Outside a thread, this starts a session."""
        if self._branch is None:
            self._branch = Branch.create(self.desk.services)
            self.keep_act()
        return self._branch

    def keep_act(self) -> None:
        """Put a click or a slash command in the log, if there is one: it is not sent again."""
        act = self.act
        if isinstance(act, MessageEvent) or self._duty or self._branch is None:
            return
        if isinstance(act, ButtonEvent):
            job = HandleEvent(id=act.id, post=act.post, action=act.action)
        else:
            job = HandleEvent(id=act.id, text=self._branch.secrets.mask(act.text))
        with suppress(Problem):  # on a full disk, Stop must still work
            self._duty = self.desk.duties.owe(self._branch, act, job)

    @contextmanager
    def concluding(self) -> Iterator[None]:
        """Records the act as done, in one step with the block."""
        branch = self.branch()
        with branch.log.together():
            yield
            self._conclude(branch)

    def owe(self, job: JobSpec, branch: Branch | None = None) -> None:
        with self.concluding():
            self.desk.duties.owe(branch or self.branch(), self.act, job)

    async def finish(self) -> None:
        """A message gets its receipt once it is on disk."""
        if branch := self._branch:
            with branch.log.together():
                self._conclude(branch)
            await branch.commit()
            self.desk.acknowledge(self.act)

    async def abandon(self) -> None:
        """It failed or was turned away. A session that was started for it goes too."""
        if self._branch and not (self.here or self._concluded):
            await discard(self._branch)
        elif self._duty:
            self._duty.settle()

    def reply(self, text: Text) -> None:
        self.show(self.desk.outbox.pages(text))

    def show(self, pages: list[Page]) -> None:
        """For all to see in the bot's own threads. Elsewhere, for the asker alone."""
        if self._branch:
            self.owe(PostMessage(pages=tuple(pages)))
        else:
            self.desk.later(self.act, partial(self.desk.whisper_pages, self.act, pages))

    def require_maintainer(self, action: str) -> None:
        if not self.desk.access.trusts(self.act.author):
            raise Problem(f"Only a maintainer can {action}.")

    def require_owner(self, thread: Thread, action: str) -> None:
        person = self.act.author
        if person.id != thread.bound.opener and not self.desk.access.trusts(person):
            raise Problem(f"Only a maintainer, or whoever started the thread, can {action}.")

    def _conclude(self, branch: Branch) -> None:
        """A new session is owed its thread."""
        if self._concluded:
            return
        desk, act = self.desk, self.act
        edited = act.edited if isinstance(act, MessageEvent) else None
        blank = isinstance(act, MessageEvent) and not (act.text.strip() or act.attachments)
        self._obeyed = branch.record(
            EventHandled(origin=desk.origin(act), edited=edited, blank=blank)
        )
        if self._duty:
            self._duty.settle()
        if self.here is None:
            first = desk.quote(act) if isinstance(act, SlashCommandEvent) else None
            desk.duties.owe(branch, act, OpenThread(title=branch.title or "forkbot", first=first))
