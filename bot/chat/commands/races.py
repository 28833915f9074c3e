"""`!race` and `!compare`, and the Open button of their boards."""

import re
from functools import partial

from bot.branches.adopt import parent_of
from bot.branches.comparison import forks_of, has_own_answer, last_shared_number
from bot.branches.instructions import starting_context
from bot.branches.model import model_name
from bot.branches.race import check_racer_count, fork_racers, race_fork_point
from bot.branches.records import StaleStart
from bot.branches.user_message import title_of
from bot.chat import prompts
from bot.chat.commands.branching import racer_of
from bot.chat.events import ButtonEvent
from bot.chat.job_records import CompareForks, OpenThread, PostAnswer, RunPrompt, RunRace, RunShell
from bot.chat.jobs import unfinished_jobs
from bot.chat.prompts import split_options
from bot.chat.request import Request
from bot.coding.project_context import describe_faults
from bot.problem import Problem
from bot.render.race_board import MOST_ROWS
from bot.render.text.blocks import Link

_RACE_SEPARATOR = re.compile(r"(?:^|\s)--(?:\s|$)|[—–]")  # phones turn two hyphens into a dash
_ATTEMPTS = re.compile(r"[0-9]{1,9}")
_RACE_USAGE = (
    "Write it as `!race 3 -- PROMPT` for three attempts, or as `!race MODEL MODEL -- PROMPT`, "
    "with each model as `PROVIDER/MODEL`."
)


# !race


async def race(request: Request) -> None:
    """Fork a racer for each model or attempt, give all of them one prompt, and queue the race."""
    thread = request.thread
    request.require_maintainer("start a race")
    names, *rest = _RACE_SEPARATOR.split(request.text, maxsplit=1)
    options, task = split_options("".join(rest).strip())
    attempts = int(names) if _ATTEMPTS.fullmatch(names.strip()) else None
    models = names.replace(",", " ").split() if attempts is None else []
    if not (task and names.strip()) or (options.model and attempts is None):
        raise Problem(_RACE_USAGE)
    check_racer_count(attempts or len(models), request.limits.racers)
    for model in [options.model] if options.model else models:
        request.models.check(model)
    if thread and (thread.in_mid_run or thread.is_busy_with(RunRace)):
        raise Problem("Something is running here. Wait for it, or `!stop` it, then race.")
    prompts.require_queue_room(request, task)
    request.require_budget()

    parent = request.branch()
    is_first_work = not parent.base and not (thread and thread.last_requester)
    prompt = await prompts.prepare_prompt(request, parent, options, task)
    if prompt.question:
        hint = "" if parent.base else " Name one first after the `--`, as `repo:NAME`."
        raise Problem(f"{prompt.question.text}{hint}")
    if attempts:
        models = [options.model or model_name(parent)] * attempts
    prompt.context.accept_discussion(parent)
    point = await race_fork_point(parent)
    with request.transaction():
        if thread is None:
            parent.set_title_from(f"Race: {task}")
        prompt.context.accept_background(parent)
        racers = fork_racers(parent, point, models, prompt.context.said)
        notes = [*prompt.context.notes]
        if is_first_work:  # no earlier post can have reported how the session's start went
            notes += [each.note for each in parent.own(StaleStart).values()]
            notes += describe_faults(starting_context(parent).faults)
        if notes:
            request.reply("\n".join(notes))
        request.enqueue(RunRace(racers=tuple(racer.name for racer in racers)))


async def press_open_racer(request: Request, click: ButtonEvent, answer: str) -> None:
    """Handle a racer's Open button: give the racer a thread, or link to the one that it has."""
    racer = racer_of(request.require_thread(), answer)
    if opened := request.threads.of(racer):
        text = ("That racer has a thread: ", Link(racer.title, request.platform.link(opened.place)))
        request.tasks.spawn(click, partial(request.tasks.reply_ephemeral, click, text))
        return
    if unfinished_jobs(racer):
        raise Problem("That racer's thread is on its way.")
    parent = request.threads.of(parent_of(racer))
    assert parent, "a race is run in its parent's thread"
    source = Link(parent.branch.title, request.platform.link(parent.place))
    opening = OpenThread(
        title=title_of(f"{racer.model}: {racer.title}"),
        first=(f"Racer `{racer.model}` from ", source, f"\n“{racer.title}”"),
        parent_note=f"{click.author.name} opened `{racer.model}`",
    )
    with request.transaction():
        request.enqueue(opening, racer)
        request.enqueue(PostAnswer(answer=answer), racer)


# !compare


async def compare(request: Request) -> None:
    """Queue the board for this thread and its forks, or else for its parent and that one's."""
    thread = request.require_thread()
    if request.text:
        raise Problem("`!compare` takes no text. It compares a thread with its forks.")
    if thread.is_busy_with(CompareForks):
        raise Problem("I am already comparing them.")
    here = thread.branch
    parent = parent_of(here) if here.forked and not forks_of(here) else here
    if not (forks := forks_of(parent)):
        raise Problem("This thread has no fork to compare it with. `!fork PROMPT` makes one.")
    for branch in parent, *forks:
        if request.jobs.is_busy(branch, RunPrompt, RunShell, RunRace):
            which = "This thread" if branch is here else f"“{branch.title}”"
            raise Problem(f"{which} is in mid-run. Wait for it, or `!stop` it, then compare.")
    if not (answered := [*filter(has_own_answer, forks)]):
        raise Problem("No fork has an answer of its own yet, so there is nothing to compare.")
    # If there are too many, this thread and the newest forks stay.
    kept = sorted(answered, key=lambda fork: fork is here)[1 - MOST_ROWS :]
    compared = [parent, *(fork for fork in answered if fork in kept)]
    spec = CompareForks(
        branches=tuple(branch.name for branch in compared),
        numbers=tuple(branch.latest_number for branch in compared),
        since=last_shared_number(compared),
        left_out=len(answered) - len(kept),
    )
    request.enqueue(spec)
