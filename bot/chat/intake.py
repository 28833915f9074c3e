"""The door for all that people do: once each, in order, and only from those who may."""

from dataclasses import replace
from functools import partial

import anyio

from bot.branches.records import Accepted
from bot.chat import prompts
from bot.chat.admission import Admission
from bot.chat.clicks import press
from bot.chat.commands.table import Invoked, Mistyped, parse_command
from bot.chat.desk import Desk
from bot.chat.forking import fork_thread
from bot.chat.hearing import overhear
from bot.chat.incoming import Clicked, Commanded, Incoming, Place, Said
from bot.chat.lanes import Lanes
from bot.chat.records import Obeyed
from bot.chat.repeats import Recent
from bot.chat.request import Request
from bot.chat.routing import Meaning, meaning_of
from bot.chat.threads import Threads
from bot.problem import Problem

_DOUBLE_CLICK = 2  # seconds
_MENTION_ME = "If that was meant for me, mention me. After that you need no mention in this thread."


class Intake:
    def __init__(self, desk: Desk, threads: Threads) -> None:
        self._desk = desk
        self._threads = threads
        self._admission = Admission(desk)
        self._lanes = Lanes()
        self._delivered = Recent()
        self._clicked = Recent(_DOUBLE_CLICK)

    async def receive(self, act: Incoming) -> None:
        """The work is the desk's and not the connection's, so that a shutdown lets it finish."""
        handled = anyio.Event()

        async def handle_in_turn() -> None:
            # A thread takes its id from its first post, so replies queue up behind that post.
            own_lane = act.post if isinstance(act, Said) else act.id
            try:
                async with self._lanes[Place(act.place.channel, act.place.thread or own_lane)]:
                    await self._desk.attend(act, partial(self._handle, act))
            finally:
                handled.set()

        self._desk.later(act, handle_in_turn)
        await handled.wait()

    async def _handle(self, act: Incoming) -> None:
        if not self._delivered.is_first(self._desk.origin(act)):
            return
        thread = await self._threads.find(act.place)
        if isinstance(act, Said) and not (thread or act.to_bot):
            return
        if await self._handled_before(act) or not self._admission.admits(act, thread):
            return
        if self._desk.closing:
            raise Problem("forkbot is shutting down. Send that again once it is back.")

        request = Request(self._desk, self._threads, act, thread)
        if isinstance(act, Clicked):
            await self._press(request, act)
            return
        asks_help = isinstance(act, Commanded) and act.text.strip().lower() == "help"
        match parse_command("!help" if asks_help else act.text):
            case Invoked(command, text):
                if thread and isinstance(act, Said) and act.to_bot:
                    thread.meet(act.author, addressed=True)
                await command.obey(replace(request, text=text))
                await self._mark_obeyed(request)
            case Mistyped(command):
                raise Problem(f"Did you mean `{command.usage}`? I did nothing with that message.")
            case None if thread and isinstance(act, Said):
                await self._hear(request, act)
            case None if isinstance(act, Commanded) and not act.text.strip():
                raise Problem("Give me a task, such as `/forkbot fix the failing test`.")
            case None:
                await prompts.take(request, act.text)

    async def _handled_before(self, act: Incoming) -> bool:
        """Before a restart, that is."""
        index, origin = self._desk.services.store.index, self._desk.origin(act)
        return bool(await index.locate(Accepted, origin) or await index.locate(Obeyed, origin))

    async def _mark_obeyed(self, request: Request) -> None:
        if request.here:
            request.here.branch.record(Obeyed(origin=self._desk.origin(request.act)))
            await request.here.branch.commit()
            self._desk.acknowledge(request.act)

    async def _press(self, request: Request, click: Clicked) -> None:
        button = (click.author.id, click.place, click.post, click.action)
        if button not in self._clicked:
            await press(request, click)
            await self._mark_obeyed(request)
            self._clicked.add(button)

    async def _hear(self, request: Request, said: Said) -> None:
        desk, thread = self._desk, request.thread
        match meaning_of(said, thread):
            case Meaning.PROMPT:
                await prompts.take(request, said.text)
                desk.acknowledge(said)
            case Meaning.FORK:
                answer = thread.answer_of(said.reply_to)
                assert answer
                await fork_thread(request, answer.number, said.text, by_reply=True)
                await self._mark_obeyed(request)
            case meaning:
                await overhear(desk, thread.branch, said, said.text)
                if meaning is Meaning.UNADDRESSED and not thread.has_met(said.author):
                    thread.meet(said.author, addressed=False)
                    desk.later(said, partial(desk.whisper, said, _MENTION_ME))
                await thread.branch.commit()
