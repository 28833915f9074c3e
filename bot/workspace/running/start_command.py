"""Runs a repository's `start` command in each new sandbox, and reports what goes wrong."""

import shlex
from collections.abc import Callable

from bot.workspace.running.notes import Notes
from bot.workspace.running.outfit import Outfit
from bot.workspace.sandbox.channel import PATIENCE_SECONDS, Channel, Refused
from bot.workspace.sandbox.last_lines import last_lines

LOG = "/tmp/start.log"
_EXIT_CODE = "/run/start.code"
_LOG_LINES = 15

# Job control gives each level a process group. The time-out then ends only the wait,
# and a `kill 0` in the command spares the shell that records its exit code.
_SCRIPT = f"""
set -m
(set -m; bash -c "$command" & set +m; wait $!; echo $? > {_EXIT_CODE}) > {LOG} 2>&1 &
wait
"""


class StartCommand:
    def __init__(self, outfit: Outfit, notes: Notes, tell: Callable[[str], None]) -> None:
        self._outfit = outfit
        self._notes = notes
        self._tell = tell
        self._unfinished = False
        self._failed_last_time = False

    async def start(self, helper: Channel) -> None:
        if not self._outfit.start:
            return
        seconds = self._outfit.start_seconds
        async with helper.turn():
            try:
                await helper.run(f"command={shlex.quote(self._outfit.start)}{_SCRIPT}", seconds)
            except Refused as refusal:
                self._report(f"could not be run: {refusal}.")
                return
            self._unfinished = True
            await self.check(helper)
        if self._unfinished:
            self._notes.add(
                f"[The repository's `start` command is still running after {seconds:g} s, "
                f"so its services may not be ready yet. Its log is {LOG}.]"
            )

    def give_up(self) -> None:
        """The command took its sandbox past a limit."""
        self._unfinished = False
        self._report("went past a limit, so this sandbox runs without its services.")

    async def check(self, helper: Channel) -> None:
        """See whether the command has ended since. The caller holds the helper's turn."""
        if not self._unfinished or not (code := await _exit_code(helper)):
            return
        self._unfinished = False
        if code == "0":
            self._failed_last_time = False
            return
        log = await self._end_of_log(helper)
        ending = f"The end of {LOG}:\n```\n{log}\n```" if log else "It printed nothing."
        self._report(f"failed with exit code {code}. {ending}")

    def _report(self, what: str) -> None:
        text = f"The repository's `start` command {what}"
        self._notes.add(f"[{text}]")
        if not self._failed_last_time:  # every stop and idle spell brings a new sandbox
            self._tell(text)
        self._failed_last_time = True

    async def _end_of_log(self, helper: Channel) -> str:
        secrets = self._outfit.secrets
        # A generous part, since a progress bar of any length comes out as one line.
        printed = await helper.run(f"tail -c 8M {LOG}", PATIENCE_SECONDS, secrets=secrets)
        return last_lines(printed, secrets, _LOG_LINES)


async def _exit_code(helper: Channel) -> str:
    """Empty while the command runs."""
    try:
        excerpt = await helper.read(_EXIT_CODE, max_bytes=4)
    except Refused:
        return ""
    return excerpt.body.decode(errors="replace").strip()
