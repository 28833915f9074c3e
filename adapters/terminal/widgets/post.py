"""One post: its text, its small print and its buttons."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Button, Static

from adapters.terminal import styling
from adapters.terminal.dialect import read
from adapters.terminal.posts import Post
from adapters.terminal.widgets.buttons import Buttons
from bot.render import page
from bot.render.text.blocks import Code, Paragraph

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
