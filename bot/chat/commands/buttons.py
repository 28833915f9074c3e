"""The table of buttons. A button's action is a name from it, then a colon and a subject.

Old posts keep their buttons, so no name here may change or go.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from bot.branches.branch import Branch
from bot.chat import prompts
from bot.chat.commands import code, run, tree
from bot.chat.events import ButtonEvent
from bot.chat.job_records import RunPrompt, RunRace, RunShell
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem

_NOT_AN_ANSWER = "Only my finished answers can be forked. Pick one of those."

ButtonHandler = Callable[[Request, ButtonEvent, str], Awaitable[None]]
"""Takes the request, its click, and the subject of the button's action."""


async def press(request: Request, click: ButtonEvent) -> None:
    """Handle a button, or the message menu's "Fork from here", which has no action."""
    if request.thread is None:
        raise Problem("forkbot no longer has this session." if click.action else _NOT_AN_ANSWER)
    name, _, subject = (click.action or "fork").partition(":")
    if name not in BUTTONS:
        raise Problem("This version of forkbot does not know that button.")
    await BUTTONS[name](request, click, subject)


async def _fork(request: Request, click: ButtonEvent, answer: str) -> None:
    await tree.fork_thread(request, _answer_number(request.require_thread(), click, answer))


async def _diff(request: Request, click: ButtonEvent, answer: str) -> None:
    await code.show_diff(request, _answer_number(request.require_thread(), click, answer))


async def _undo(request: Request, click: ButtonEvent, answer: str) -> None:
    await tree.undo_answer(request, answer)


async def _rewind(request: Request, click: ButtonEvent, subject: str) -> None:
    target, latest = map(int, subject.split(":"))
    await tree.go_back(request, target, at=latest)


async def _redo(request: Request, click: ButtonEvent, undo: str) -> None:
    await tree.redo(request, of=undo)


async def _stop(request: Request, click: ButtonEvent, work: str) -> None:
    jobs = request.jobs.active(request.require_thread().branch, RunPrompt, RunShell, RunRace)
    if work not in (job.work_id for job in jobs):
        raise Problem("That has already ended.")
    await run.stop(request)


async def _open_racer(request: Request, click: ButtonEvent, answer: str) -> None:
    run.open_racer(request, _racer_of(request.require_thread(), answer), answer)


async def _adopt_racer(request: Request, click: ButtonEvent, answer: str) -> None:
    racer = _racer_of(request.require_thread(), answer)
    await tree.adopt_or_ask(request, racer, racer.all_answers[answer].number)


async def _adopt_fork(request: Request, click: ButtonEvent, subject: str, *, replace: bool) -> None:
    name, number, onto = subject.split(":")
    fork = _fork_named(request.require_thread(), name)
    await tree.adopt_into(request, fork, int(number), int(onto), replace=replace)


async def _pick_repo(request: Request, click: ButtonEvent, name: str) -> None:
    thread = request.require_thread()
    if thread.run or thread.branch.base:
        raise Problem(f"This thread already works on `{thread.branch.target.repo}`.")
    await prompts.handle_prompt(request, f"repo:{name}")
    request.replace_clicked_post(click, f"{click.author.name} picked `{name}`.")


BUTTONS: dict[str, ButtonHandler] = {
    "fork": _fork,
    "diff": _diff,
    "undo": _undo,
    "rewind": _rewind,
    "redo": _redo,
    "stop": _stop,
    "continue": run.continue_run,
    "pr": code.push_answer,
    "push": code.confirm_push,
    "fix": code.fix,
    "open": _open_racer,
    "adopt": _adopt_racer,
    "take": partial(_adopt_fork, replace=True),
    "merge": partial(_adopt_fork, replace=False),
    "here": tree.continue_here,
    "session": partial(run.decide_on_hosts, choice="session"),
    "always": partial(run.decide_on_hosts, choice="always"),
    "deny": partial(run.decide_on_hosts, choice="deny"),
    "repo": _pick_repo,
}


def _answer_number(thread: Thread, click: ButtonEvent, entry: str) -> int:
    answer = thread.branch.all_answers.get(entry) or thread.answer_of(click.post)
    if answer is None:
        raise Problem(_NOT_AN_ANSWER)
    return answer.number


def _racer_of(thread: Thread, answer: str) -> Branch:
    """Return the branch of an answer, if it is a racer of the thread's."""
    if entry := thread.branch.log.tree.entries.get(answer):
        racer = thread.branch.relative(entry.branch)
        if racer.forked and racer.forked.parent == thread.branch.name:
            return racer
    raise Problem("That racer is not this thread's.")


def _fork_named(thread: Thread, name: str) -> Branch:
    """Return the branch of that name, if it is a fork of the thread's or the thread's own."""
    if name in thread.branch.log.tree.heads:
        fork = thread.branch.relative(name)
        if fork.forked and thread.branch.name in (name, fork.forked.parent):
            return fork
    raise Problem("That fork is not this thread's.")
