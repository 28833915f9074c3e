"""The Textual app of `forkbot chat`: the list of threads, one thread's posts, and the keys."""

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
from adapters.terminal.platform import TerminalUser
from adapters.terminal.store import (
    LOBBY,
    ChannelChange,
    Post,
    PostDeleted,
    PostShown,
    TerminalChannel,
    ThreadOpened,
)
from adapters.terminal.widgets import (
    AnswerPicker,
    Composer,
    Hints,
    PostButtonPressed,
    PostList,
    ThreadList,
)
from bot.problem import Problem
from bot.render.page import Page

_DOUBLE_PRESS_SECONDS = 2


@dataclass
class ChannelChanged(Message):
    """Carries a change of the channel into the app's own queue of messages."""

    change: ChannelChange


class ChatApp(App[None]):
    """Draws a channel, and passes what the person types and presses to the `TerminalUser`.

    `welcome` gives the greeting above a new thread, whose buttons send their actions as messages.
    `leave` winds the bot down, after which whoever runs the app ends it.
    """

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
        channel: TerminalChannel,
        user: TerminalUser,
        *,
        welcome: Callable[[], Awaitable[Page]],
        leave: Callable[[], object],
    ) -> None:
        super().__init__()
        self.here = LOBBY
        """The id of the thread in view."""
        self._channel = channel
        self._store = channel.store
        self._user = user
        self._welcome = welcome
        self._greeting = Post("welcome", LOBBY, as_page([]))
        self._leave = leave
        self._stoppable: dict[str, Post] = {}  # the posts that have a Stop button
        self._unread: set[str] = set()
        self._drafts: dict[str, str] = {}
        self._interrupted_at = -math.inf
        self._thread_list, self._title = ThreadList(), Static(id="title")
        self._post_list, self._hints, self._composer = PostList(), Hints(), Composer(self._send)

    def compose(self) -> ComposeResult:
        thread = Vertical(self._title, self._post_list, self._hints, self._composer)
        yield Horizontal(self._thread_list, thread)
        yield Footer()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Turn off every key but those that quit while the answer picker is open."""
        return not isinstance(self.screen, AnswerPicker) or action in ("quit", "help_quit")

    async def on_mount(self) -> None:
        self._channel.listeners.append(lambda change: self.post_message(ChannelChanged(change)))
        await self._draw_thread()

    def refresh_greeting(self) -> None:
        """Ask `welcome` for the greeting again. An app that has yet to start does so anyway."""
        if self._channel.listeners:
            self.call_later(self.run_worker, self._refresh_greeting, exclusive=True)

    async def on_channel_changed(self, event: ChannelChanged) -> None:
        match event.change:
            case PostShown(post):
                await self._show(post)
            case PostDeleted(post):
                self._stoppable.pop(post.id, None)
                await self._post_list.drop(post)
                self._list_threads()
            case ThreadOpened(thread, parent) if parent == self.here:
                self.here = thread  # and whatever is being typed moves there too
                await self._draw_thread()
            case _:
                self._list_threads()

    def on_text_area_changed(self) -> None:
        self._hints.show(self._composer.text)

    def on_post_button_pressed(self, event: PostButtonPressed) -> None:
        if event.post.id == self._greeting.id:
            self._send(event.button.action)
        else:
            self._user.press(event.post, event.button)
        self._composer.focus()
        self._post_list.anchor()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._go_to(self._thread_list.order[event.option_index])

    def action_new_thread(self) -> None:
        # Queue it behind the keys that the composer has yet to handle.
        self._composer.call_later(self._go_to, LOBBY)

    def action_threads(self) -> None:
        self.set_focus(self._thread_list)  # at once, for the keys that follow

    def action_fork(self) -> None:
        def fork(answer: Post | None) -> None:
            if answer and (button := answer.button("fork")):
                self._user.press(answer, button)

        posts = self._store.posts(self.here)
        if any(post.button("fork") for post in posts):
            self.push_screen(AnswerPicker(posts), fork)
        else:
            self.notify("There is no answer to fork here yet.")

    def action_stop(self) -> None:
        """Stop this thread's run. Away from the composer, the key only leads back there."""
        if not self._composer.has_focus:
            self._composer.focus()
            self._list_threads()
            return
        for post in self._stoppable.values():
            if post.thread == self.here and (button := post.button("stop")):
                self._user.press(post, button)

    def action_page(self, direction: int) -> None:
        if direction < 0:
            self._post_list.scroll_page_up(animate=False)
        else:
            self._post_list.scroll_page_down(animate=False)

    def action_help_quit(self) -> None:
        """Quit at a second Ctrl+C. Textual calls this when nothing is selected to copy."""
        before, self._interrupted_at = self._interrupted_at, time.monotonic()
        if self._interrupted_at - before < _DOUBLE_PRESS_SECONDS:
            self.call_later(self.action_quit)
        else:
            self.notify("Press Ctrl+C again to quit.", timeout=_DOUBLE_PRESS_SECONDS)

    async def action_quit(self) -> None:
        self.notify("Stopping, and saving the files…")
        self._composer.call_later(self._leave)  # after the keys that it has yet to handle

    def _send(self, text: str) -> None:
        is_running = any(post.thread == self.here for post in self._stoppable.values())
        try:
            if self.here not in (LOBBY, *(thread.id for thread in self._store.threads())):
                raise Problem("This thread has been deleted.")
            self._user.say(self.here, text, "sent during the run above" * is_running)
        except Problem as problem:
            self._composer.fill(text)
            self.notify(str(problem), severity="error", markup=False)
        self._post_list.anchor()

    def _go_to(self, thread: str) -> None:
        self._drafts[self.here], self.here = self._composer.text, thread
        self._composer.fill(self._drafts.pop(thread, ""))
        self._composer.screen.set_focus(self._composer)
        self.call_later(self._draw_thread)

    async def _draw_thread(self) -> None:
        self._unread.discard(self.here)
        self._list_threads()
        posts = self._store.posts(self.here)
        if self.here == LOBBY:
            posts.insert(0, self._greeting)
            self.run_worker(self._refresh_greeting(), exclusive=True)
        await self._post_list.open(posts)

    async def _refresh_greeting(self) -> None:
        self._greeting = replace(self._greeting, page=await self._welcome())
        if self.here == LOBBY:
            self.post_message(ChannelChanged(PostShown(self._greeting)))

    async def _show(self, post: Post) -> None:
        marks = set(self._stoppable), set(self._unread)
        self._stoppable.pop(post.id, None)
        if post.button("stop"):
            self._stoppable[post.id] = post
        if post.page.mention:
            self.bell()
        if post.thread == self.here:
            await self._post_list.show(post)
        elif post.author is None:
            self._unread.add(post.thread)
        if marks != (set(self._stoppable), self._unread):
            self._list_threads()

    def _list_threads(self) -> None:
        threads = self._store.threads()
        busy = {post.thread for post in self._stoppable.values()}
        self._thread_list.show(threads, self.here, busy, self._unread)
        titles = {thread.id: f"Thread {thread.number} · {thread.title}" for thread in threads}
        self._title.update(plain(titles.get(self.here, "New thread")))


class _ErrorIgnoringFile(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


@contextmanager
def ignoring_terminal_errors() -> Iterator[None]:
    """Ignore failed writes to the terminal, so that the app can end after its window is closed.

    Textual draws from a thread. Should a write fail there, the app would wait for it for ever.
    """
    real, raw = sys.__stderr__, _ErrorIgnoringFile(sys.stderr.fileno(), "w", closefd=False)
    stream = io.TextIOWrapper(io.BufferedWriter(raw), sys.stderr.encoding, "replace")
    sys.__stderr__ = stream  # type: ignore[misc]
    try:
        yield
    finally:
        sys.__stderr__ = real  # type: ignore[misc]
