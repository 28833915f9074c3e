"""What a command, a click or a reply is given to work with."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from bot.branches.branch import Branch
from bot.branches.idle import discard
from bot.chat.desk import Desk
from bot.chat.duties import Duty
from bot.chat.incoming import Clicked, Commanded, Incoming, Said
from bot.chat.jobs import Job, Obeying, Opening, Telling
from bot.chat.records import Obeyed
from bot.chat.thread import Thread
from bot.chat.threads import Threads
from bot.problem import Problem
from bot.render.page import Page


@dataclass
class Request:
    """Until it is concluded, a restart handles its act again. Afterwards, only its jobs."""

    desk: Desk
    threads: Threads
    act: Incoming
    here: Thread | None
    text: str = ""
    """What follows the command's name."""
    duty: Duty[Job] | None = None
    home: Branch | None = None
    """This thread's branch, or the new session's."""
    concluded: bool = False

    @property
    def thread(self) -> Thread:
        if self.here is None:
            raise Problem("That works inside one of my threads. Mention me to start one.")
        return self.here

    def branch(self) -> Branch:
        """Outside a thread, this starts a session."""
        act = self.act
        self.home = self.home or (self.here.branch if self.here else None)
        self.home = self.home or Branch.create(self.desk.services)
        if self.duty is None and not isinstance(act, Said):
            if isinstance(act, Clicked):
                job = Obeying(id=act.id, post=act.post, action=act.action)
            else:
                job = Obeying(id=act.id, text=self.desk.services.secrets.mask(act.text))
            with suppress(Problem):  # on a full disk, Stop must still work
                self.duty = self.desk.duties.owe(self.home, act, job)
        return self.home

    @contextmanager
    def concluding(self) -> Iterator[None]:
        """Records the act as done, in one step with the block. A new session gets its thread."""
        desk, act, branch = self.desk, self.act, self.branch()
        with desk.duties.together(branch):
            yield
            if not self.concluded:
                branch.record(Obeyed(origin=desk.origin(act)))
                if self.duty:
                    self.duty.settle()
                if self.here is None:
                    first = desk.quote(act) if isinstance(act, Commanded) else None
                    desk.duties.owe(
                        branch, act, Opening(title=branch.title or "forkbot", first=first)
                    )
                self.concluded = True

    def owe(self, job: Job, branch: Branch | None = None) -> None:
        with self.concluding():
            self.desk.duties.owe(branch or self.branch(), self.act, job)

    async def finish(self) -> None:
        if self.here or self.home:
            with self.concluding():
                branch = self.branch()
            await branch.commit()
            self.desk.acknowledge(self.act)

    async def abandon(self) -> None:
        """After a failure, of which the asker is told."""
        if self.home and not (self.here or self.concluded):
            await discard(self.home)
        elif self.duty:
            self.duty.settle()

    def reply(self, text: str) -> None:
        self.show(self.desk.outbox.pages(text))

    def show(self, pages: list[Page]) -> None:
        """For all to see in the bot's own threads. Elsewhere, for the asker alone."""
        if self.here or self.home:
            self.owe(Telling(pages=tuple(pages)))
        else:
            self.desk.later(self.act, partial(self.desk.whisper_pages, self.act, pages))

    def require_maintainer(self, action: str) -> None:
        if not self.desk.access.trusts(self.act.author):
            raise Problem(f"Only a maintainer can {action}.")

    def require_owner(self, thread: Thread, action: str) -> None:
        person = self.act.author
        if person.id != thread.bound.opener and not self.desk.access.trusts(person):
            raise Problem(f"Only a maintainer, or whoever started the thread, can {action}.")
