"""Asks which of a thread's answers to fork."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import OptionList

from adapters.terminal.dialect import read
from adapters.terminal.posts import Post
from adapters.terminal.styling import plain
from bot.render.text.blocks import Code


class AnswerPicker(ModalScreen[Post]):
    AUTO_FOCUS = "OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def __init__(self, answers: Sequence[Post]) -> None:
        super().__init__()
        self._answers = answers

    def compose(self) -> ComposeResult:
        choices = OptionList(*map(_summary, self._answers))
        choices.border_title = "Fork from which answer?"
        choices.border_subtitle = "↑↓ choose · enter fork · esc cancel"
        choices.highlighted = len(self._answers) - 1
        yield choices

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        self.dismiss(self._answers[event.option_index])


def _summary(answer: Post) -> Content:
    texts = (
        block.text if isinstance(block, Code) else "".join(span.text for span in block.spans)
        for block in read(answer.page.text)
    )
    start = " ".join(" ".join(texts)[:400].split())
    return plain(answer.page.footer, "bold") + plain(f"\n{start}")
