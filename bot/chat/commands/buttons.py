"""The table of buttons. A button's action is a name from the table, a colon and a subject.

Old posts keep their buttons, so no name here may change or go.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from bot.chat.commands import (
    branching,
    changes,
    comments,
    mcp,
    memory,
    proof,
    races,
    related,
    reviews,
    runs,
    schedules,
    setup,
)
from bot.chat.events import ButtonEvent
from bot.chat.request import Request
from bot.problem import Problem

ButtonHandler = Callable[[Request, ButtonEvent, str], Awaitable[None]]
"""Takes the request, its click, and the subject of the button's action."""

BUTTONS: dict[str, ButtonHandler] = {
    "stop": runs.press_stop,
    "continue": runs.press_continue,
    "repo": runs.press_repo,
    "open": races.press_open_racer,
    "session": partial(runs.press_host_choice, choice="session"),
    "always": partial(runs.press_host_choice, choice="always"),
    "deny": partial(runs.press_host_choice, choice="deny"),
    "mcp_run": partial(mcp.press_decision, approved=True),
    "mcp_deny": partial(mcp.press_decision, approved=False),
    "fork": branching.press_fork,
    "here": branching.press_continue_here,
    "undo": branching.press_undo,
    "rewind": branching.press_confirm_undo,
    "redo": branching.press_redo,
    "adopt": branching.press_adopt_racer,
    "take": partial(branching.press_confirm_adopt, replace=True),
    "merge": partial(branching.press_confirm_adopt, replace=False),
    "diff": changes.press_diff,
    "pr": changes.press_pull_request,
    "push": changes.press_confirm_push,
    "push_to_pull": changes.press_push_to_pull,
    "ready": changes.press_ready,
    "fix": changes.press_fix,
    "comment": comments.press_post,
    "linked": related.press_open_linked,
    "schedule_remove": schedules.press_remove,
    "schedule_resume": schedules.press_resume,
    "lines": proof.press_failing_lines,
    "review": reviews.press_post,
    "remember": memory.press_remember,
    "setup_try": setup.press_try,
    "setup_adopt": setup.press_adopt,
    "setup_mend": setup.press_mend,
}
_NEED_NO_THREAD = ("schedule_remove", "schedule_resume")


async def handle_button(request: Request, click: ButtonEvent) -> None:
    """Handle a button, or the message menu's "Fork from here", which has no action."""
    name, _, subject = (click.action or "fork").partition(":")
    if request.thread is None and name not in _NEED_NO_THREAD:
        raise Problem(
            "forkbot no longer has this session." if click.action else branching.NOT_AN_ANSWER
        )
    if name not in BUTTONS:
        raise Problem("This version of forkbot does not know that button.")
    await BUTTONS[name](request, click, subject)
