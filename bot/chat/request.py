"""What a command, a click or a reply is given to work with."""

from dataclasses import dataclass

from bot.branches.branch import Branch
from bot.chat.desk import Desk
from bot.chat.incoming import Clicked, Incoming
from bot.chat.thread import Thread
from bot.chat.threads import Threads
from bot.problem import Problem


@dataclass(frozen=True)
class Request:
    desk: Desk
    threads: Threads
    act: Incoming
    here: Thread | None
    text: str = ""
    """What follows the command's name."""

    @property
    def thread(self) -> Thread:
        if self.here is None:
            raise Problem("That works inside one of my threads. Mention me to start one.")
        return self.here

    async def thread_for(self, branch: Branch) -> Thread:
        """The one that this came from, or else a new one for a new session that is on disk."""
        if self.here:
            self.here.meet(self.act.author, addressed=True)
            return self.here
        assert not isinstance(self.act, Clicked), "every button is in a thread"
        self.desk.acknowledge(self.act)
        return await self.threads.open_for(self.act, branch, branch.title or "forkbot")

    def reply(self, text: str) -> None:
        """For all to see in the bot's own threads. Elsewhere, for the asker alone."""
        desk, here = self.desk, self.here
        if here:
            desk.later(self.act, lambda: desk.outbox.say(here.place, text))
        else:
            desk.later(self.act, lambda: desk.whisper(self.act, text))

    def require_maintainer(self, action: str) -> None:
        if not self.desk.access.trusts(self.act.author):
            raise Problem(f"Only a maintainer can {action}.")

    def require_owner(self, thread: Thread, action: str) -> None:
        person = self.act.author
        if person.id != thread.bound.opener and not self.desk.access.trusts(person):
            raise Problem(f"Only a maintainer, or whoever started the thread, can {action}.")
