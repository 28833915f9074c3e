"""Asks which of a thread's answers to fork."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import OptionList

from adapters.terminal.dialect import read
from adapters.terminal.posts import Post
from adapters.terminal.styling import plain
from bot.render.text.blocks import as_line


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
