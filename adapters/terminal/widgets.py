"""Where a message is typed, below the commands that it may be the start of.

A post's buttons, in as many rows as the width needs.

One post: its text, its small print and its buttons.

The posts of the thread that is in view.

Asks which of a thread's answers to fork.

The threads, each fork under its parent.
"""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, starmap
from typing import ClassVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup, VerticalGroup, VerticalScroll
from textual.content import Content
from textual.events import Key
from textual.geometry import Size
from textual.message import Message
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Button, OptionList, Static, TextArea
from textual.widgets.option_list import Option

from adapters.terminal import dialect as styling
from adapters.terminal.dialect import plain, read
from adapters.terminal.store import LOBBY, Post, Thread, as_tree
from bot.chat.commands.table import COMMANDS, Command
from bot.render import page
from bot.render.text.blocks import Code, Paragraph, as_line

_MOST_HINTS = 5


class Composer(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("shift+tab", "app.focus_previous", "Buttons")]

    def __init__(self, send: Callable[[str], None]) -> None:
        placeholder = "Write a task, or ! for a command"
        super().__init__(placeholder=placeholder, compact=True, highlight_cursor_line=False)
        self._send = send
        self._sent = ""

    def on_key(self, event: Key) -> None:
        """Not bindings, which could overtake the letters that were typed just before."""
        match event.key:
            case "enter":
                self._submit()
            case "ctrl+j" | "shift+enter" | "alt+enter":
                self.insert("\n")
            case "tab" if " " not in self.text and (commands := _commands_for(self.text)):
                self.fill(f"!{commands[0].name} ")
            case "up" if not self.text:
                self.fill(self._sent)
            case _:
                return
        event.stop().prevent_default()

    def fill(self, text: str) -> None:
        self.clear()
        self.insert(text)

    def _submit(self) -> None:
        """Pasted code keeps the indent of its first line."""
        if text := self.text.rstrip().lstrip("\n"):
            self._sent = text
            self.clear()
            self._send(text)


class Hints(Static):
    def show(self, typed: str) -> None:
        commands = _commands_for(typed)
        width = max((len(each.usage) for each in commands[:_MOST_HINTS]), default=0) + 2
        rows = [
            plain(each.usage.ljust(width), "$text-accent") + plain(each.summary)
            for each in commands[:_MOST_HINTS]
        ]
        if len(commands) > _MOST_HINTS:
            rows.append(plain("Type on for the others. Tab completes."))
        self.update(Content("\n").join(rows))
        self.display = bool(rows)


def _commands_for(text: str) -> list[Command]:
    if not (typed := re.match(r"![a-z]*(?: |$)", text.lower())):
        return []
    return [command for command in COMMANDS if f"!{command.name} ".startswith(typed[0])]


_AROUND = 3  # cells of padding and margin


class Buttons(VerticalGroup):
    def __init__(self, buttons: Sequence[page.Button]) -> None:
        super().__init__()
        self._buttons = buttons
        self._rows: list[list[page.Button]] = []

    async def on_mount(self) -> None:
        await self.show(self._buttons)

    async def on_resize(self) -> None:
        await self.show(self._buttons)

    async def show(self, buttons: Sequence[page.Button]) -> None:
        self._buttons = buttons
        rows = _in_rows(buttons, self.size.width or self.app.size.width)
        async with self.batch():
            if rows != self._rows:
                self._rows = rows
                focused = self.screen.focused
                give_up_focus(self)
                await self.remove_children()
                await self.mount_all(HorizontalGroup(*map(_widget, row)) for row in rows)
                for button in self.query(Button):
                    if focused and button.name == focused.name:  # it has only moved
                        self.screen.set_focus(button)


def give_up_focus(widget: Widget) -> None:
    """Textual would pass it to a neighbour, so an Enter meant for Stop could push a branch."""
    screen = widget.screen
    if screen.focused and widget in screen.focused.ancestors:
        screen.set_focus(screen.query_one(Composer))


def _in_rows(buttons: Sequence[page.Button], width: int) -> list[list[page.Button]]:
    rows: list[list[page.Button]] = []
    for button in buttons:
        if rows and sum(cell_len(each.label) + _AROUND for each in (*rows[-1], button)) <= width:
            rows[-1].append(button)
        else:
            rows.append([button])
    return rows


def _widget(button: page.Button) -> Button:
    return Button(plain(button.label), name=button.action, compact=True)


Section = Code | tuple[Paragraph, ...]


@dataclass
class Pressed(Message):
    post: Post
    button: page.Button


class PostView(VerticalGroup):
    def __init__(self, post: Post) -> None:
        super().__init__(classes="own" if post.author else "")
        self.post = post

    def compose(self) -> ComposeResult:
        self.set_class(self.post.received, "received")
        yield VerticalGroup(*map(_view_of, _sections(self.post)), classes="text")
        yield Static(styling.plain(self.post.page.footer), classes=self._footer_classes())
        yield Buttons(self.post.page.buttons)

    async def show(self, post: Post) -> None:
        """Changes only what differs, so that a button keeps the focus while the text streams."""
        self.post = post
        self.set_class(post.received, "received")
        text, buttons = self.query_one(".text"), self.query_one(Buttons)
        footer = self.query_one(".footer", Static)
        async with self.batch():
            await _update(text, list(_sections(post)))
            footer.set_classes(self._footer_classes()).update(styling.plain(post.page.footer))
            await buttons.show(post.page.buttons)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        event.stop()
        for button in self.post.page.buttons:
            if button.action == event.button.name:
                self.post_message(Pressed(self.post, button))

    def _footer_classes(self) -> str:
        return "footer" if self.post.page.footer else "footer empty"


class Prose(Widget):
    def __init__(self, section: tuple[Paragraph, ...]) -> None:
        super().__init__()
        self.section = section
        self._wrapped: tuple[int, Content] | None = None

    def render(self) -> Content:
        return self._at(self.size.width)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self._at(width).plain.count("\n") + 1

    def _at(self, width: int) -> Content:
        if self._wrapped is None or self._wrapped[0] != width:
            self._wrapped = width, styling.prose(self.section, width)
        return self._wrapped[1]


class Listing(Static):
    def __init__(self, section: Code) -> None:
        super().__init__(styling.code(section))
        self.section = section


def _sections(post: Post) -> Iterator[Section]:
    for _, run in groupby(read(post.page.text), type):
        blocks = list(run)
        yield from (block for block in blocks if isinstance(block, Code))
        lines = [block for block in blocks if isinstance(block, Paragraph)]
        # The margins keep sections apart, so empty lines at either end go.
        if written := [at for at, line in enumerate(lines) if line != Paragraph(())]:
            yield tuple(lines[written[0] : written[-1] + 1])


def _view_of(section: Section) -> Widget:
    return Listing(section) if isinstance(section, Code) else Prose(section)


async def _update(text: Widget, sections: list[Section]) -> None:
    shown = [view.section for view in text.children if isinstance(view, Prose | Listing)]
    pairs = enumerate(zip(shown, sections, strict=False))
    same = next((at for at, (old, new) in pairs if old != new), min(len(shown), len(sections)))
    await text.remove_children(text.children[same:])
    await text.mount_all(map(_view_of, sections[same:]))


_AT_ONCE = 30  # posts, since each takes some milliseconds to lay out


class Transcript(VerticalScroll, can_focus=False):
    def __init__(self) -> None:
        super().__init__()
        self._earlier: list[Post] = []
        self._views: dict[str, PostView] = {}

    async def open(self, posts: Sequence[Post]) -> None:
        self._earlier, self._views = list(posts), {}
        async with self.batch():
            await self.remove_children()
            await self.mount(Button("Show earlier posts", compact=True, id="earlier"))
            await self._reveal()
        self.anchor()

    async def show(self, post: Post) -> None:
        if view := self._views.get(post.id):
            await view.show(post)
        elif any(each.id == post.id for each in self._earlier):
            self._earlier = [post if each.id == post.id else each for each in self._earlier]
        else:
            await self.mount(self._view_of(post))

    async def drop(self, post: Post) -> None:
        self._earlier = [each for each in self._earlier if each.id != post.id]
        if view := self._views.pop(post.id, None):
            give_up_focus(view)
            await view.remove()

    async def on_button_pressed(self) -> None:
        await self._reveal()

    async def _reveal(self) -> None:
        self._earlier, posts = self._earlier[:-_AT_ONCE], self._earlier[-_AT_ONCE:]
        button = self.query_one("#earlier")
        if not self._earlier:
            give_up_focus(self)
        button.display = bool(self._earlier)
        await self.mount_all(map(self._view_of, posts), after=button)

    def _view_of(self, post: Post) -> PostView:
        self._views[post.id] = PostView(post)
        return self._views[post.id]


class AnswerPicker(ModalScreen[Post]):
    AUTO_FOCUS = "OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def __init__(self, posts: Sequence[Post]) -> None:
        super().__init__()
        self._answers = list(_with_prompts(posts))

    def compose(self) -> ComposeResult:
        choices = OptionList(*starmap(_summary, self._answers))
        choices.border_title = "Fork from which answer?"
        choices.border_subtitle = "↑↓ choose · enter fork · esc cancel"
        choices.highlighted = len(self._answers) - 1
        yield choices

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        if self.is_active:  # a second Enter may be on its way already
            self.dismiss(self._answers[event.option_index][0])


def _with_prompts(posts: Sequence[Post]) -> Iterator[tuple[Post, Post]]:
    """Each answer, and the latest message before it."""
    prompt = None
    for post in posts:
        prompt = post if post.author else prompt
        if post.button("fork"):
            yield post, prompt or posts[0]


def _summary(answer: Post, prompt: Post) -> Content:
    return plain(answer.page.footer, "bold") + plain(f"\n{as_line(read(prompt.page.text))[:200]}")


class ThreadList(OptionList):
    def __init__(self) -> None:
        super().__init__(compact=True)
        self.order = [LOBBY]

    def show(
        self, threads: Sequence[Thread], here: str, busy: Container[str], unread: Container[str]
    ) -> None:
        def mark(thread: str) -> Content:
            if thread in busy:
                return plain("▶ ", "$text-warning")
            return plain("● " if thread in unread else "  ", "$text-success")

        rows = {LOBBY: mark(LOBBY) + plain("+ New thread")}
        for lines, thread in as_tree(threads):
            number = plain(f"{lines}{thread.number} ", "$text-muted")
            title = thread.title.removeprefix("Fork: ")  # the lines say so
            rows[thread.id] = mark(thread.id) + number + plain(title)
        self.order = list(rows)
        self.set_options(map(Option, rows.values()))
        self.highlighted = self.order.index(here) if here in rows else 0
