"""The screen: the threads, the posts of one of them, and the keys.

Lets the app end in good order after its terminal has been closed.
"""

import io
import math
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.widgets import Footer, OptionList, Static

from adapters.terminal.dialect import as_page, plain
from adapters.terminal.platform import Seat
from adapters.terminal.store import LOBBY, Change, Channel, Deleted, Opened, Post, Posted
from adapters.terminal.widgets import AnswerPicker, Composer, Hints, Pressed, ThreadList, Transcript
from bot.problem import Problem
from bot.render.text.blocks import Block

_TWICE = 2  # seconds


@dataclass
class Announced(Message):
    change: Change


class ChatApp(App[None]):
    TITLE = "forkbot"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "Composer"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+n", "new_thread", "New", priority=True),
        Binding("ctrl+f", "fork", "Fork", priority=True),
        Binding("ctrl+t", "threads", "Threads", priority=True),
        Binding("escape", "stop", "Stop"),
        Binding("ctrl+q", "quit", "Quit", priority=True),
        Binding("pageup", "page(-1)", show=False, priority=True),
        Binding("pagedown", "page(1)", show=False, priority=True),
    ]

    def __init__(
        self,
        channel: Channel,
        seat: Seat,
        *,
        welcome: Callable[[], Awaitable[list[Block]]],
        leave: Callable[[], object],
    ) -> None:
        """`leave` winds the bot down. Whoever runs the app ends it after that."""
        super().__init__()
        self.here = LOBBY
        self._channel = channel
        self._archive = channel.archive
        self._seat = seat
        self._welcome = welcome
        self._greeting = Post("welcome", LOBBY, as_page([]))
        self._leave = leave
        self._stoppable: dict[str, Post] = {}  # the posts that have a Stop button
        self._unread: set[str] = set()
        self._drafts: dict[str, str] = {}
        self._interrupted = -math.inf
        self._list, self._title = ThreadList(), Static(id="title")
        self._transcript, self._hints, self._composer = Transcript(), Hints(), Composer(self._say)

    def compose(self) -> ComposeResult:
        thread = Vertical(self._title, self._transcript, self._hints, self._composer)
        yield Horizontal(self._list, thread)
        yield Footer()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not isinstance(self.screen, AnswerPicker) or action in ("quit", "help_quit")

    async def on_mount(self) -> None:
        self._channel.listeners.append(lambda change: self.post_message(Announced(change)))
        await self._draw_thread()

    async def on_announced(self, event: Announced) -> None:
        match event.change:
            case Posted(post):
                await self._show(post)
            case Deleted(post):
                self._stoppable.pop(post.id, None)
                await self._transcript.drop(post)
                self._list_threads()
            case Opened(thread, parent) if parent == self.here:
                self.here = thread  # with whatever is being typed
                await self._draw_thread()
            case _:
                self._list_threads()

    def on_text_area_changed(self) -> None:
        self._hints.show(self._composer.text)

    def on_pressed(self, event: Pressed) -> None:
        self._seat.press(event.post, event.button)
        self._composer.focus()
        self._transcript.anchor()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._go_to(self._list.order[event.option_index])

    def action_new_thread(self) -> None:
        self._composer.call_later(self._go_to, LOBBY)  # after the keys that it has yet to take

    def action_threads(self) -> None:
        self.set_focus(self._list)  # at once, for the keys that follow

    def action_fork(self) -> None:
        def fork(answer: Post | None) -> None:
            if answer and (button := answer.button("fork")):
                self._seat.press(answer, button)

        posts = self._archive.posts(self.here)
        if any(post.button("fork") for post in posts):
            self.push_screen(AnswerPicker(posts), fork)
        else:
            self.notify("There is no answer to fork here yet.")

    def action_stop(self) -> None:
        """Away from the composer, the key only leads back there."""
        if not self._composer.has_focus:
            self._composer.focus()
            self._list_threads()
            return
        for post in self._stoppable.values():
            if post.thread == self.here and (button := post.button("stop")):
                self._seat.press(post, button)

    def action_page(self, direction: int) -> None:
        if direction < 0:
            self._transcript.scroll_page_up(animate=False)
        else:
            self._transcript.scroll_page_down(animate=False)

    def action_help_quit(self) -> None:
        """Ctrl+C, with nothing selected to copy."""
        before, self._interrupted = self._interrupted, time.monotonic()
        if self._interrupted - before < _TWICE:
            self.call_later(self.action_quit)
        else:
            self.notify("Press Ctrl+C again to quit.", timeout=_TWICE)

    async def action_quit(self) -> None:
        self.notify("Stopping, and saving the files…")
        self._composer.call_later(self._leave)  # as for a new thread

    def _say(self, text: str) -> None:
        is_running = any(post.thread == self.here for post in self._stoppable.values())
        try:
            if self.here not in (LOBBY, *(thread.id for thread in self._archive.threads())):
                raise Problem("This thread has been deleted.")
            self._seat.say(self.here, text, "sent during the run above" * is_running)
        except Problem as problem:
            self._composer.fill(text)
            self.notify(str(problem), severity="error", markup=False)
        self._transcript.anchor()

    def _go_to(self, thread: str) -> None:
        self._drafts[self.here], self.here = self._composer.text, thread
        self._composer.fill(self._drafts.pop(thread, ""))
        self._composer.screen.set_focus(self._composer)
        self.call_later(self._draw_thread)

    async def _draw_thread(self) -> None:
        self._unread.discard(self.here)
        self._list_threads()
        posts = self._archive.posts(self.here)
        if self.here == LOBBY:
            posts.insert(0, self._greeting)
            self.run_worker(self._greet_afresh(), exclusive=True)
        await self._transcript.open(posts)

    async def _greet_afresh(self) -> None:
        self._greeting = replace(self._greeting, page=as_page(await self._welcome()))
        if self.here == LOBBY:
            self.post_message(Announced(Posted(self._greeting)))

    async def _show(self, post: Post) -> None:
        marks = set(self._stoppable), set(self._unread)
        self._stoppable.pop(post.id, None)
        if post.button("stop"):
            self._stoppable[post.id] = post
        if post.page.mention:
            self.bell()
        if post.thread == self.here:
            await self._transcript.show(post)
        elif post.author is None:
            self._unread.add(post.thread)
        if marks != (set(self._stoppable), self._unread):
            self._list_threads()

    def _list_threads(self) -> None:
        threads = self._archive.threads()
        busy = {post.thread for post in self._stoppable.values()}
        self._list.show(threads, self.here, busy, self._unread)
        titles = {thread.id: f"Thread {thread.number} · {thread.title}" for thread in threads}
        self._title.update(plain(titles.get(self.here, "New thread")))


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


@contextmanager
def outlasting_a_hang_up() -> Iterator[None]:
    """Textual draws from a thread. Should a write fail there, the app waits for it for ever."""
    real, raw = sys.__stderr__, _Forgiving(sys.stderr.fileno(), "w", closefd=False)
    forgiving = io.TextIOWrapper(io.BufferedWriter(raw), sys.stderr.encoding, "replace")
    sys.__stderr__ = forgiving  # type: ignore[misc]
    try:
        yield
    finally:
        sys.__stderr__ = real  # type: ignore[misc]
