"""Where a message is typed, below the commands that it may be the start of."""

import re
from collections.abc import Callable
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.events import Key
from textual.widgets import Static, TextArea

from adapters.terminal.styling import plain
from bot.chat.commands.table import COMMANDS, Command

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
