"""What some live posts show, and what must change next for them to show other pages."""

from dataclasses import dataclass

from bot.chat.limits import Call
from bot.chat.posts.post_log import Earlier, PostLog
from bot.render.page import Page


@dataclass(frozen=True)
class Change:
    call: Call
    index: int
    page: Page
    is_final: bool
    """It was drawn after the subject had ended, so it lacks at most what is added since."""


@dataclass(frozen=True)
class _Shown:
    post: str
    page: Page
    is_final: bool = False


class ShownPosts:
    def __init__(self, post_log: PostLog) -> None:
        self.outdated: list[str] = []
        """The posts that have been given up, and are yet to be deleted."""
        self._post_log = post_log
        self._shown: list[_Shown] = []

    def __len__(self) -> int:
        return len(self._shown)

    def take_over(self, earlier: Earlier) -> None:
        self._shown = [_Shown(post, Page("", mention=who)) for post, who in earlier.shown.items()]
        self.outdated = earlier.outdated

    def post_at(self, index: int) -> str:
        return self._shown[index].post

    def is_final(self, index: int) -> bool:
        return index < len(self._shown) and self._shown[index].is_final

    def next_to_change(self, pages: list[Page]) -> int | None:
        """The first page that differs from what is shown. Additions to a final one come last."""
        differing = [
            index
            for index, (shown, page) in enumerate(zip(self._shown, pages, strict=False))
            if shown.page is not page and shown.page != page
        ]
        differing += range(len(self._shown), len(pages))
        return min(differing, key=self.is_final, default=None)

    def would_miss_mention(self, index: int, page: Page) -> bool:
        """An edit notifies nobody."""
        is_edit = index < len(self._shown)
        return bool(is_edit and page.mention and not self._shown[index].page.mention)

    def apply(self, change: Change, post: str) -> None:
        shown = _Shown(post, change.page, change.is_final)
        if change.call == "edit":
            self._shown[change.index] = shown
        else:
            self._shown.append(shown)

    def retire(self, index: int) -> None:
        """Give up the posts from here on. Later pages follow, or they would be out of order."""
        for shown in self._shown[index:]:
            self.outdated.append(shown.post)
            self._post_log.outdated(shown.post)
        del self._shown[index:]
