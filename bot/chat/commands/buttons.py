"""The table of buttons. A button's action is a name from the table, a colon and a subject.

Old posts keep their buttons, so no name here may change or go.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from bot.chat.commands import code, run, tree
from bot.chat.events import ButtonEvent
from bot.chat.request import Request
from bot.problem import Problem

ButtonHandler = Callable[[Request, ButtonEvent, str], Awaitable[None]]
"""Takes the request, its click, and the subject of the button's action."""

BUTTONS: dict[str, ButtonHandler] = {
    "stop": run.press_stop,
    "continue": run.press_continue,
    "repo": run.press_repo,
    "open": run.press_open_racer,
    "session": partial(run.press_host_choice, choice="session"),
    "always": partial(run.press_host_choice, choice="always"),
    "deny": partial(run.press_host_choice, choice="deny"),
    "fork": tree.press_fork,
    "here": tree.press_continue_here,
    "undo": tree.press_undo,
    "rewind": tree.press_confirm_undo,
    "redo": tree.press_redo,
    "adopt": tree.press_adopt_racer,
    "take": partial(tree.press_confirm_adopt, replace=True),
    "merge": partial(tree.press_confirm_adopt, replace=False),
    "diff": code.press_diff,
    "pr": code.press_pull_request,
    "push": code.press_confirm_push,
    "fix": code.press_fix,
}


async def press(request: Request, click: ButtonEvent) -> None:
    """Handle a button, or the message menu's "Fork from here", which has no action."""
    if request.thread is None:
        raise Problem("forkbot no longer has this session." if click.action else tree.NOT_AN_ANSWER)
    name, _, subject = (click.action or "fork").partition(":")
    if name not in BUTTONS:
        raise Problem("This version of forkbot does not know that button.")
    await BUTTONS[name](request, click, subject)
