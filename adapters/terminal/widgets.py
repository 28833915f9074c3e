"""The widgets of `forkbot chat`: the list of threads, the posts, and the place to type."""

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

from adapters.terminal import dialect
from adapters.terminal.dialect import plain, read_blocks
from adapters.terminal.store import LOBBY, Post, TerminalThread, as_tree
from bot.chat.commands.table import COMMANDS, Command
from bot.render import page
from bot.render.text.blocks import Code, Paragraph, as_line

_MAX_HINTS = 5

_BUTTON_SPACING = 3  # cells of padding and margin

Section = Code | tuple[Paragraph, ...]

_POSTS_AT_ONCE = 30  # each takes some milliseconds to lay out


class ThreadList(OptionList):
    """The threads, each fork under its parent."""

    def __init__(self) -> None:
        super().__init__(compact=True)
        self.order = [LOBBY]

    def show(
        self,
        threads: Sequence[TerminalThread],
        here: str,
        busy: Container[str],
        unread: Container[str],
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


@dataclass
class PostButtonPressed(Message):
    """Tells the app that one of a post's buttons was pressed."""

    post: Post
    button: page.Button


class PostView(VerticalGroup):
    """One post: its text, its footer and its buttons."""

    def __init__(self, post: Post) -> None:
        super().__init__(classes="own" if post.author else "")
        self.post = post

    def compose(self) -> ComposeResult:
        self.set_class(self.post.received, "received")
        yield VerticalGroup(*map(_view_of, _sections(self.post)), classes="text")
        yield Static(dialect.plain(self.post.page.footer), classes=self._footer_classes())
        yield Buttons(self.post.page.buttons)

    async def show(self, post: Post) -> None:
        """Redraw only what has changed, so that a button keeps the focus while text streams."""
        self.post = post
        self.set_class(post.received, "received")
        text, buttons = self.query_one(".text"), self.query_one(Buttons)
        footer = self.query_one(".footer", Static)
        async with self.batch():
            await _update_sections(text, list(_sections(post)))
            footer.set_classes(self._footer_classes()).update(dialect.plain(post.page.footer))
            await buttons.show(post.page.buttons)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        event.stop()
        for button in self.post.page.buttons:
            if button.action == event.button.name:
                self.post_message(PostButtonPressed(self.post, button))

    def _footer_classes(self) -> str:
        return "footer" if self.post.page.footer else "footer empty"


class PostList(VerticalScroll, can_focus=False):
    """The posts of the thread in view. Earlier ones are drawn only when asked for."""

    def __init__(self) -> None:
        super().__init__()
        self._earlier: list[Post] = []
        self._views: dict[str, PostView] = {}

    async def open(self, posts: Sequence[Post]) -> None:
        """Replace the list with another thread's posts, and scroll to the end."""
        self._earlier, self._views = list(posts), {}
        async with self.batch():
            await self.remove_children()
            await self.mount(Button("Show earlier posts", compact=True, id="earlier"))
            await self._show_earlier()
        self.anchor()

    async def show(self, post: Post) -> None:
        """Update a post, or add it at the end if it is new."""
        if view := self._views.get(post.id):
            await view.show(post)
        elif any(each.id == post.id for each in self._earlier):
            self._earlier = [post if each.id == post.id else each for each in self._earlier]
        else:
            await self.mount(self._view_of(post))

    async def drop(self, post: Post) -> None:
        self._earlier = [each for each in self._earlier if each.id != post.id]
        if view := self._views.pop(post.id, None):
            _focus_composer_instead(view)
            await view.remove()

    async def on_button_pressed(self) -> None:
        await self._show_earlier()

    async def _show_earlier(self) -> None:
        self._earlier, posts = self._earlier[:-_POSTS_AT_ONCE], self._earlier[-_POSTS_AT_ONCE:]
        button = self.query_one("#earlier")
        if not self._earlier:
            _focus_composer_instead(self)
        button.display = bool(self._earlier)
        await self.mount_all(map(self._view_of, posts), after=button)

    def _view_of(self, post: Post) -> PostView:
        self._views[post.id] = PostView(post)
        return self._views[post.id]


class ProseView(Widget):
    """Consecutive lines of prose, wrapped to the widget's width."""

    def __init__(self, section: tuple[Paragraph, ...]) -> None:
        super().__init__()
        self.section = section
        self._wrapped: tuple[int, Content] | None = None

    def render(self) -> Content:
        return self._wrapped_to(self.size.width)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self._wrapped_to(width).plain.count("\n") + 1

    def _wrapped_to(self, width: int) -> Content:
        if self._wrapped is None or self._wrapped[0] != width:
            self._wrapped = width, dialect.prose(self.section, width)
        return self._wrapped[1]


class CodeView(Static):
    """A block of code."""

    def __init__(self, section: Code) -> None:
        super().__init__(dialect.code(section))
        self.section = section


def _sections(post: Post) -> Iterator[Section]:
    """Yield a post's text as blocks of code and runs of prose."""
    for _, run in groupby(read_blocks(post.page.text), type):
        blocks = list(run)
        yield from (block for block in blocks if isinstance(block, Code))
        lines = [block for block in blocks if isinstance(block, Paragraph)]
        # The margins keep sections apart, so empty lines at either end go.
        if written := [at for at, line in enumerate(lines) if line != Paragraph(())]:
            yield tuple(lines[written[0] : written[-1] + 1])


def _view_of(section: Section) -> Widget:
    return CodeView(section) if isinstance(section, Code) else ProseView(section)


async def _update_sections(text: Widget, sections: list[Section]) -> None:
    """Replace the sections from the first one that differs."""
    shown = [view.section for view in text.children if isinstance(view, ProseView | CodeView)]
    pairs = enumerate(zip(shown, sections, strict=False))
    same = next((at for at, (old, new) in pairs if old != new), min(len(shown), len(sections)))
    await text.remove_children(text.children[same:])
    await text.mount_all(map(_view_of, sections[same:]))


class Buttons(VerticalGroup):
    """A post's buttons, in as many rows as the width needs."""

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
                _focus_composer_instead(self)
                await self.remove_children()
                await self.mount_all(HorizontalGroup(*map(_button_widget, row)) for row in rows)
                for button in self.query(Button):
                    if focused and button.name == focused.name:  # it has only moved
                        self.screen.set_focus(button)


def _in_rows(buttons: Sequence[page.Button], width: int) -> list[list[page.Button]]:
    rows: list[list[page.Button]] = []
    for button in buttons:
        if (
            rows
            and sum(cell_len(each.label) + _BUTTON_SPACING for each in (*rows[-1], button)) <= width
        ):
            rows[-1].append(button)
        else:
            rows.append([button])
    return rows


def _button_widget(button: page.Button) -> Button:
    return Button(plain(button.label), name=button.action, compact=True)


def _focus_composer_instead(widget: Widget) -> None:
    """Move the focus to the composer if it is inside a widget that is about to go.

    Textual would pass it to a neighbour, so an Enter meant for Stop could push a branch.
    """
    screen = widget.screen
    if screen.focused and widget in screen.focused.ancestors:
        screen.set_focus(screen.query_one(Composer))


class Composer(TextArea):
    """The text area in which a message is typed."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("shift+tab", "app.focus_previous", "Buttons")]

    def __init__(self, send: Callable[[str], None]) -> None:
        placeholder = "Write a task, or ! for a command"
        super().__init__(placeholder=placeholder, compact=True, highlight_cursor_line=False)
        self._send = send
        self._last_sent = ""

    def on_key(self, event: Key) -> None:
        """Handle the keys here, as bindings could overtake the letters typed just before."""
        match event.key:
            case "enter":
                self._submit()
            case "ctrl+j" | "shift+enter" | "alt+enter":
                self.insert("\n")
            case "tab" if " " not in self.text and (commands := _commands_for(self.text)):
                self.fill(f"!{commands[0].name} ")
            case "up" if not self.text:
                self.fill(self._last_sent)
            case _:
                return
        event.stop().prevent_default()

    def fill(self, text: str) -> None:
        """Replace the text, and leave the cursor at its end."""
        self.clear()
        self.insert(text)

    def _submit(self) -> None:
        """Send the text. Pasted code keeps the indent of its first line."""
        if text := self.text.rstrip().lstrip("\n"):
            self._last_sent = text
            self.clear()
            self._send(text)


class Hints(Static):
    """Lists the commands that the typed text may be the start of."""

    def show(self, typed: str) -> None:
        commands = _commands_for(typed)
        width = max((len(each.usage) for each in commands[:_MAX_HINTS]), default=0) + 2
        rows = [
            plain(each.usage.ljust(width), "$text-accent") + plain(each.summary)
            for each in commands[:_MAX_HINTS]
        ]
        if len(commands) > _MAX_HINTS:
            rows.append(plain("Type on for the others. Tab completes."))
        self.update(Content("\n").join(rows))
        self.display = bool(rows)


def _commands_for(text: str) -> list[Command]:
    if not (typed := re.match(r"![a-z]*(?: |$)", text.lower())):
        return []
    return [command for command in COMMANDS if f"!{command.name} ".startswith(typed[0])]


class AnswerPicker(ModalScreen[Post]):
    """Asks which of a thread's answers to fork."""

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
    """Yield each answer with the person's latest message before it."""
    prompt = None
    for post in posts:
        prompt = post if post.author else prompt
        if post.button("fork"):
            yield post, prompt or posts[0]


def _summary(answer: Post, prompt: Post) -> Content:
    return plain(answer.page.footer, "bold") + plain(
        f"\n{as_line(read_blocks(prompt.page.text))[:200]}"
    )
