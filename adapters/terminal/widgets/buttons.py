"""A post's buttons, in as many rows as the width needs."""

from collections.abc import Sequence

from rich.cells import cell_len
from textual.containers import HorizontalGroup, VerticalGroup
from textual.widget import Widget
from textual.widgets import Button

from adapters.terminal.styling import plain
from adapters.terminal.widgets.composer import Composer
from bot.render import page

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
