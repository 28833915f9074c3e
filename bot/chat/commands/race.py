"""`!race`, and opening a racer's thread."""

import re
from functools import partial

from bot.branches.branch import Branch
from bot.branches.context.knowledge import at_start
from bot.branches.history.race import check_field, line_up, starting_line
from bot.branches.records import Checked
from bot.branches.running.base import StaleStart
from bot.branches.running.speech import title_of
from bot.chat.intake.request import Request
from bot.chat.jobs.duties import unsettled
from bot.chat.jobs.jobs import Opening, Racing, Showing
from bot.chat.prompts import prompts
from bot.chat.prompts.options import split_options
from bot.coding.knowledge.reading import naming_faults
from bot.problem import Problem
from bot.render.text.blocks import Link

_SEPARATOR = re.compile(r"(?:^|\s)--(?:\s|$)|[—–]")  # phones turn two hyphens into a dash
_USAGE = "Write it as `!race MODEL MODEL -- PROMPT`, with each model as `PROVIDER/MODEL`."


async def race(request: Request) -> None:
    desk, thread = request.desk, request.here
    request.require_maintainer("start a race")
    names, *rest = _SEPARATOR.split(request.text, maxsplit=1)
    options, task = split_options("".join(rest).strip())
    if not task or options.model:
        raise Problem(_USAGE)
    models = names.replace(",", " ").split()
    check_field(desk.services, models)
    if thread and (thread.in_mid_run or thread.race):
        raise Problem("Something is running here. Wait for it, or `!stop` it, then race.")
    prompts.require_room(request, task)
    desk.require_budget(request.act)

    parent = request.branch()
    unheard = not parent.base and not (thread and thread.stage.watcher)
    prompt = await prompts.gather(desk, parent, request.act, options, task)
    if prompt.question:
        hint = "" if parent.base else " Name one first after the `--`, as `repo:NAME`."
        raise Problem(f"{prompt.question}{hint}")
    prompt.heard.accept_discussion(parent)
    point = await starting_line(parent)
    with request.concluding():
        if thread is None:
            parent.name_after(f"Race: {task}")
        prompt.heard.accept_background(parent)
        racers = line_up(parent, point, models, prompt.heard.said)
        faults = naming_faults(at_start(parent).faults if unheard else ())
        stale = [each.note for each in parent.own(StaleStart).values()] if unheard else []
        if notes := [*prompt.heard.notes, *stale, *faults]:
            request.reply("\n".join(notes))
        request.owe(Racing(racers=tuple(racer.name for racer in racers)))


def open_racer(request: Request, racer: Branch, answer: str) -> None:
    desk, act, parent = request.desk, request.act, request.thread
    if opened := request.threads.of(racer):
        link = Link(racer.title, desk.platform.link(opened.place))
        desk.later(act, partial(desk.whisper, act, ("That racer has a thread: ", link)))
        return
    if unsettled(racer):
        raise Problem("That racer's thread is on its way.")
    checks = racer.own(Checked).values()
    notes = tuple("The check passed." if each.passed else "The check failed." for each in checks)
    source = Link(parent.branch.title, desk.platform.link(parent.place))
    opening = Opening(
        title=title_of(f"{racer.model}: {racer.title}"),
        first=(f"Racer `{racer.model}` from ", source, f"\n“{racer.title}”"),
        parent_note=f"{act.author.name} opened `{racer.model}`",
    )
    with request.concluding():
        request.owe(opening, racer)
        request.owe(Showing(answer=answer, notes=notes), racer)
