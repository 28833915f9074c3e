"""The pages of what a model says, kept from frame to frame so that only new text costs time."""

from collections.abc import Sequence

from bot.render.page import Page
from bot.render.text.dialect import Dialect
from bot.render.text.paging import LastPage, add_blocks
from bot.render.text.sections import Sections


class Flow:
    """Its pages depend only on the texts that it is given, never on those given before."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._replies: list[_Reply] = []

    def pages(self, texts: Sequence[str]) -> tuple[list[Page], LastPage]:
        """The pages that are full, and the one to which more may be added."""
        full: list[Page] = []
        last = LastPage()
        del self._replies[len(texts) :]
        for index, text in enumerate(texts):
            if index == len(self._replies) or not self._replies[index].leads_to(text, last):
                self._replies[index : index + 1] = [_Reply(last, self.dialect)]
            reply = self._replies[index]
            reply.grow(text)
            full += reply.settled
            full += reply.unsettled
            last = reply.last
        return full, last


class _Reply:
    def __init__(self, before: LastPage, dialect: Dialect) -> None:
        self.settled: list[Page] = []
        self.unsettled: list[Page] = []
        self.last = self._before = self._last_settled = before
        self._dialect = dialect
        self._sections = Sections()
        self._text = ""

    def leads_to(self, text: str, before: LastPage) -> bool:
        return before == self._before and (text is self._text or text.startswith(self._text))

    def grow(self, text: str) -> None:
        if len(text) > len(self._text):
            blocks = self._sections.settle(text)
            full, self._last_settled = add_blocks(self._last_settled, blocks, self._dialect)
            self.settled += map(Page, full)
            blocks_left = self._sections.rest(text)
            full, self.last = add_blocks(self._last_settled, blocks_left, self._dialect)
            self.unsettled = [*map(Page, full)]
        self._text = text
