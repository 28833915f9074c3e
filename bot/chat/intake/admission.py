"""Lets an act in or turns it away, the same way for a message, a command and a click."""

from bot.branches.branch import Branch
from bot.chat.access import usable_repos
from bot.chat.commands.table import parse_command
from bot.chat.desk import Desk
from bot.chat.incoming import Act, Clicked, Incoming, Said
from bot.chat.intake.repeats import Recent
from bot.chat.intake.routing import Meaning, meaning_of
from bot.chat.threads.thread import Thread
from bot.problem import Problem

_DAY = 24 * 3600  # a private message does not last, so a later try gets the reason again


class Admission:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._told = Recent(_DAY)

    def admits(self, act: Incoming, thread: Thread | None) -> bool:
        """Raises the reason for a refusal, once, and not to those who only talk to each other."""
        try:
            require_access(self._desk, act, thread.branch if thread else None)
        except Problem as refusal:
            way = (act.post, act.action) if isinstance(act, Clicked) else type(act).__name__
            occasion = (act.author.id, act.place, way, str(refusal))
            if _is_for_bot(act, thread) and self._told.is_first(occasion):
                raise
            return False
        return True


def require_access(desk: Desk, act: Act, branch: Branch | None) -> None:
    if not desk.access.admits(act.author):
        raise Problem(
            "You may not use forkbot here. "
            f"Its operator lists all who may in {desk.access.setting}."
        )
    usable = usable_repos(desk.services.repos, act)
    if branch and (repo := branch.target.repo) and repo not in usable:
        raise Problem(
            f"`{repo}` may no longer be used in this channel. The operator can add "
            f"`{act.place.channel}` to `repos.{repo}.channels`."
        )


def _is_for_bot(act: Incoming, thread: Thread | None) -> bool:
    if not isinstance(act, Said) or act.to_bot or parse_command(act.text):
        return True
    for_bot = (Meaning.STOP, Meaning.PROMPT, Meaning.FORK)
    return thread is not None and meaning_of(act, thread) in for_bot
