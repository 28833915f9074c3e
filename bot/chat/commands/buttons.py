"""What each button does."""

from functools import partial

from bot.branches.branch import Branch
from bot.chat import prompts
from bot.chat.commands import code, run, tree
from bot.chat.commands import code as pull
from bot.chat.commands import run as race
from bot.chat.commands.run import decide
from bot.chat.commands.tree import continue_here, fork_thread
from bot.chat.events import ButtonEvent
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem

_NOT_AN_ANSWER = "Only my finished answers can be forked. Pick one of those."


async def press(request: Request, click: ButtonEvent) -> None:
    thread = request.here
    if thread is None:
        raise Problem("forkbot no longer has this session." if click.action else _NOT_AN_ANSWER)
    action, _, subject = (click.action or "fork").partition(":")
    match action:
        case "fork":
            await fork_thread(request, _number(thread, click, subject))
        case "diff":
            await code.show_diff(request, _number(thread, click, subject))
        case "undo":
            await tree.undo_answer(request, subject)
        case "rewind":
            target, latest = map(int, subject.split(":"))
            await tree.go_back(request, target, at=latest)
        case "redo":
            await tree.redo(request, of=subject)
        case "stop":
            if subject not in (work.id for work in (thread.run, thread.race) if work):
                raise Problem("That has already ended.")
            await run.stop(request)
        case "continue":
            run.go_on(request, click, subject)
        case "pr":
            pull.from_answer(request, subject)
        case "push":
            pull.confirm(request, subject)
        case "fix":
            await pull.fix(request, click, subject)
        case "open":
            race.open_racer(request, _racer(thread, subject), subject)
        case "adopt":
            racer = _racer(thread, subject)
            await tree.adopt_or_ask(request, racer, racer.all_answers[subject].number)
        case "take" | "merge":
            name, number, onto = subject.split(":")
            fork = _fork(thread, name)
            await tree.adopt_into(request, fork, int(number), int(onto), replace=action == "take")
        case "here":
            await continue_here(request, click, subject)
        case "session" | "always" | "deny":
            await decide(request, click, subject, action)
        case "repo":
            await _pick_repo(request, click, subject)
        case _:
            raise Problem("This version of forkbot does not know that button.")


def _number(thread: Thread, click: ButtonEvent, entry: str) -> int:
    answer = thread.branch.all_answers.get(entry) or thread.answer_of(click.post)
    if answer is None:
        raise Problem(_NOT_AN_ANSWER)
    return answer.number


def _racer(thread: Thread, answer: str) -> Branch:
    if entry := thread.branch.log.tree.entries.get(answer):
        racer = thread.branch.relative(entry.branch)
        if racer.forked and racer.forked.parent == thread.branch.name:
            return racer
    raise Problem("That racer is not this thread's.")


def _fork(thread: Thread, name: str) -> Branch:
    """Return the branch of that name, if it is a fork of the thread's or the thread's own."""
    if name in thread.branch.log.tree.heads:
        fork = thread.branch.relative(name)
        if fork.forked and thread.branch.name in (name, fork.forked.parent):
            return fork
    raise Problem("That fork is not this thread's.")


async def _pick_repo(request: Request, click: ButtonEvent, name: str) -> None:
    desk, thread = request.desk, request.thread
    if thread.run or thread.branch.base:
        raise Problem(f"This thread already works on `{thread.branch.target.repo}`.")
    await prompts.take(request, f"repo:{name}")
    [page] = desk.outbox.pages(f"{click.author.name} picked `{name}`.")
    desk.later(click, partial(desk.outbox.edit, thread.place, click.post, page))
