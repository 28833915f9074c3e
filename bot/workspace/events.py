"""The sending end of `Workspaces.events`: how a workspace notifies and asks the bot."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

import anyio

from bot.problem import Problem
from bot.workspace.api import (
    HostCall,
    HostIsPrivate,
    HostUnreachable,
    MakeRoom,
    MayReach,
    McpCall,
    McpSearch,
    MoreHostsRefused,
    NoticeBody,
    Owner,
    QuestionAnswer,
    QuestionBody,
    QuestionFailed,
    QuestionWithdrawn,
    ReadForge,
    Verdict,
    WorkspaceEvent,
    WorkspaceNotice,
    WorkspaceQuestion,
)
from bot.workspace.proxy.hosts import (
    PrivateAddress,
    ProxyRefusal,
    TargetUnreachable,
    as_address,
    is_metadata,
)

MAX_ANSWER = 8 << 10
"""How many characters a command gets to print, unless its request has a limit of its own."""

_WITHDRAWAL_SECONDS = 1
"""How long a cancelled asker waits for the work on its question to stop."""
_MOST_HOSTS_REPORTED = 5


@dataclass
class _OpenQuestion:
    answered: anyio.Event = field(default_factory=anyio.Event)
    answer: QuestionAnswer = None


class EventQueue:
    """Carries the events of all workspaces to the one subscriber, and its answers back."""

    def __init__(self) -> None:
        self._unhandled: deque[WorkspaceEvent] = deque()
        self._questions: dict[int, _OpenQuestion] = {}
        self._ids = count(1)
        self._has_subscriber = False
        self._arrived: anyio.Event | None = None
        self._emptied: anyio.Event | None = None

    @asynccontextmanager
    async def subscribe(self) -> AsyncIterator[AsyncIterator[WorkspaceEvent]]:
        """Yield the stream of events. The questions that are open at the end are declined."""
        assert not self._has_subscriber, "there is only one subscriber"
        self._has_subscriber = True
        try:
            yield self._stream()
        finally:
            self._has_subscriber = False
            self._unhandled.clear()
            self._wake_flushers()
            self._wake_stream()
            for question in self._questions.values():
                question.answered.set()

    def send(self, event: WorkspaceEvent) -> None:
        if self._has_subscriber:
            self._unhandled.append(event)
            self._wake_stream()

    async def flush(self) -> None:
        """Wait until no event is left to handle. This works in a cancelled scope."""
        if self._unhandled:
            self._emptied = self._emptied or anyio.Event()
            with anyio.CancelScope(shield=True):
                await self._emptied.wait()

    async def ask(self, owner: Owner, body: QuestionBody) -> str | bool | None:
        """Return the subscriber's answer, or None if it declines. A failure raises a `Problem`."""
        if not self._has_subscriber:
            return None
        number = next(self._ids)
        question = self._questions[number] = _OpenQuestion()
        self.send(WorkspaceQuestion(number, owner, body))
        try:
            await question.answered.wait()
        except anyio.get_cancelled_exc_class():
            self.send(QuestionWithdrawn(number))
            with anyio.move_on_after(_WITHDRAWAL_SECONDS, shield=True):
                await question.answered.wait()
            raise
        finally:
            del self._questions[number]
        if isinstance(question.answer, QuestionFailed):
            raise Problem(question.answer.text)
        return question.answer

    def answer(self, number: int, answer: QuestionAnswer) -> None:
        if question := self._questions.get(number):
            question.answer = answer
            question.answered.set()

    async def _stream(self) -> AsyncIterator[WorkspaceEvent]:
        while self._has_subscriber:
            if self._unhandled:
                yield self._unhandled[0]
                if self._unhandled:  # the subscription may have ended meanwhile
                    self._unhandled.popleft()
            else:
                self._wake_flushers()
                self._arrived = anyio.Event()
                await self._arrived.wait()

    def _wake_stream(self) -> None:
        if self._arrived:
            self._arrived.set()

    def _wake_flushers(self) -> None:
        if self._emptied:
            self._emptied.set()
            self._emptied = None


class BotLink:
    """One workspace's notices and questions, addressed to its owner."""

    def __init__(self, queue: EventQueue, owner: Owner) -> None:
        self._queue = queue
        self._owner = owner
        self._reported_hosts: set[str] = set()
        self.refused_hosts: list[str] = []
        """The first few hosts that the workspace has asked for and has not reached."""

    def notify(self, notice: NoticeBody) -> None:
        self._queue.send(WorkspaceNotice(self._owner, notice))

    @asynccontextmanager
    async def delivering(self) -> AsyncIterator[None]:
        """End the block, however it ends, only when the notices that it caused are handled."""
        try:
            yield
        finally:
            await self._queue.flush()

    def report_refusal(self, refusal: ProxyRefusal) -> None:
        """Report a refused connection that no answer in the thread can mend, once for each host."""
        if not isinstance(refusal, PrivateAddress | TargetUnreachable):
            return
        entry, reported = refusal.target.entry, self._reported_hosts
        self._note_refused(refusal.target.host)
        if entry in reported or len(reported) > _MOST_HOSTS_REPORTED:
            return
        reported.add(entry)
        if len(reported) > _MOST_HOSTS_REPORTED:
            self.notify(MoreHostsRefused())
        elif isinstance(refusal, TargetUnreachable):
            self.notify(HostUnreachable(entry, refusal.why))
        else:
            address = as_address(refusal.target.host)
            self.notify(HostIsPrivate(entry, bool(address and is_metadata(address))))

    async def may_reach(self, host: str) -> Verdict:
        answer = await self._queue.ask(self._owner, MayReach(host))
        if answer == "allow":
            return "allow"
        self._note_refused(host)
        return "pending" if answer == "pending" else "deny"

    def _note_refused(self, host: str) -> None:
        if host not in self.refused_hosts and len(self.refused_hosts) < _MOST_HOSTS_REPORTED:
            self.refused_hosts.append(host)

    async def make_room(self) -> bool:
        """Have one idle workspace evicted. Return False if there is none."""
        return await self._queue.ask(self._owner, MakeRoom()) is True

    async def serve(self, request: bytes) -> str:
        """Like `call`, for a request as the `forkbot` command sends it."""
        from bot.workspace.host_requests import parse_request  # an idle bot does without it

        text = await self.call(call := parse_request(request))
        return text if isinstance(call, McpSearch | McpCall | ReadForge) else text[:MAX_ANSWER]

    async def call(self, call: HostCall) -> str:
        """Return the text for the calling command to print, or raise a `Problem` to fail it."""
        answer = await self._queue.ask(self._owner, call)
        if not isinstance(answer, str):
            raise Problem("Nobody is there to do that.")
        return answer
