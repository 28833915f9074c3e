"""The threads, each fork under its parent."""

from collections.abc import Container, Sequence

from textual.content import Content
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from adapters.terminal.posts import LOBBY, Thread, as_tree
from adapters.terminal.styling import plain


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
