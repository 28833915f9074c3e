"""The posts of the thread that is in view."""

from collections.abc import Sequence

from textual.containers import VerticalScroll
from textual.widgets import Button

from adapters.terminal.posts import Post
from adapters.terminal.widgets.buttons import give_up_focus
from adapters.terminal.widgets.post import PostView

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
