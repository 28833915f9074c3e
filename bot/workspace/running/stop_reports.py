"""Tells the model, and at times the thread, what a limit or a kill did to a branch's sandbox."""

from collections.abc import Callable

from bot.workspace.gate.clients import explain_direct_connection
from bot.workspace.limits.quotas import Limits
from bot.workspace.running.notes import Notes
from bot.workspace.sandbox.channel import Channel, Data, Printed, Refused
from bot.workspace.wording import first_few, plain


class Aftermath:
    def __init__(self, limits: Limits, notes: Notes, tell: Callable[[str], None]) -> None:
        self._limits = limits
        self._notes = notes
        self._tell = tell
        self._unheard: str | None = None

    def stopped(self, reason: str) -> None:
        self._unheard = reason
        self._tell(f"The sandbox was stopped: {reason}. Its files are kept.")

    def heard(self) -> None:
        """A tool's error has given the model the reason."""
        self._unheard = None

    async def restarted(self, helper: Channel) -> None:
        """Nothing has run in the new sandbox yet, so no process can hold a lock."""
        if reason := self._unheard:
            self._notes.add(f"[The sandbox was stopped, with its background processes: {reason}.]")
            self.heard()
        try:
            async with helper.turn():
                reply = await helper.ask({"type": "mend"}, Data)
        except Refused:  # the model has made the workspace unreadable, and can mend that itself
            return
        locks, _, journals = reply.body.decode(errors="replace").partition("\0\0")
        if locks:
            self._notes.add(f"[A git that was killed had left locks, now removed: {_some(locks)}.]")
        if journals:
            self._notes.add(
                "[An adoption was cut short and could not be taken back. "
                f"The files that it displaced are in {_some(journals)}.]"
            )

    def finished(self, printed: Printed) -> None:
        if note := explain_direct_connection(printed.body):
            self._notes.add(note)
        if printed.flooded:
            self._report(f"A command was stopped: {self._limits.too_much_output}.")
        if printed.flooded_earlier:
            self._report(f"A background process lost its output: {self._limits.too_much_output}.")
        if printed.outgrew_a_file:
            self._report(f"A command was stopped: {self._limits.too_big_a_file}.")

    def _report(self, text: str) -> None:
        self._notes.add(f"[{text}]")
        self._tell(text)


def _some(joined: str) -> str:
    return first_few([plain(name) for name in joined.split("\0")])
