"""An `Audience` that follows a branch's work in a view."""

from abc import ABC, abstractmethod

from bot.branches.audience import Nobody
from bot.render.view import Cloning, Note, Notice, SettingUp, Summarising, Waiting


class Viewers(Nobody, ABC):
    is_thread = True

    @abstractmethod
    def show(self, notice: Notice) -> None: ...

    def tell(self, text: str) -> None:
        self.show(Note(text))

    def show_cloning(self, progress: str | None) -> None:
        self.show(Cloning(progress))

    def show_setup(self, output: str | None) -> None:
        self.show(SettingUp(output))

    def show_place(self, place: int | None) -> None:
        self.show(Waiting(place))

    def show_summarising(self, going_on: bool) -> None:
        self.show(Summarising(going_on))
