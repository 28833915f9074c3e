"""`!race`, and opening a racer's thread."""

import re
from collections.abc import Iterator
from functools import partial

from bot.agent import events
from bot.agent.events import Event
from bot.agent.messages import AssistantMessage
from bot.branches.branch import Branch
from bot.branches.idle import discard
from bot.branches.knowledge import at_start
from bot.branches.race import Racer, check_field, line_up
from bot.branches.records import Checked
from bot.branches.speech import title_of
from bot.chat import prompts
from bot.chat.hearing import hear
from bot.chat.options import Options, split_options
from bot.chat.racing import Race
from bot.chat.references import look_up
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.coding.knowledge.reading import naming_faults
from bot.problem import Problem
from bot.render.view import Note
from bot.sessions.entries import MessageEntry

_SEPARATOR = re.compile(r"(?:^|\s)--(?:\s|$)|[—–]")  # phones turn two hyphens into a dash
_USAGE = "Write it as `!race MODEL MODEL -- PROMPT`, with each model as `PROVIDER/MODEL`."


async def race(request: Request) -> None:
    desk, act, thread = request.desk, request.act, request.here
    request.require_maintainer("start a race")
    names, *rest = _SEPARATOR.split(request.text, maxsplit=1)
    options, task = split_options("".join(rest).strip())
    if not task or options.model:
        raise Problem(_USAGE)
    models = names.replace(",", " ").split()
    check_field(desk.services, models)
    if thread and (thread.in_mid_run or thread.race):
        raise Problem("Something is running here. Wait for it, or `!stop` it, then race.")
    desk.require_budget(act)

    parent = thread.branch if thread else Branch.create(desk.services)
    unheard = not parent.base and not (thread and thread.stage.watcher)
    try:
        racers, notes = await _line_up(request, parent, models, options, task)
    except Problem:
        if thread is None:
            await discard(parent)
        raise
    if thread is None:
        parent.name_after(f"Race: {task}")
    thread = await request.thread_for(parent)
    if notes := [*notes, *naming_faults(at_start(parent).faults if unheard else ())]:
        desk.later(act, partial(desk.outbox.say, thread.place, "\n".join(notes)))
    thread.stage.hosts.start_afresh()
    thread.race = Race(racers, desk.platform.dialect, act.author.id)
    desk.later(act, partial(_hold, request, thread, thread.race))


async def _line_up(
    request: Request, parent: Branch, models: list[str], options: Options, task: str
) -> tuple[list[Racer], list[str]]:
    desk, before = request.desk, parent.target
    try:
        prompts.aim(desk, parent, request.act, options)
    except Problem as problem:
        hint = "" if parent.base else " Name one first after the `--`, as `repo:NAME`."
        raise Problem(f"{problem}{hint}") from None
    heard = await hear(desk, parent, request.act, task)
    await look_up(desk, parent, heard, newly_aimed=parent.target != before)
    heard.accept_background(parent)
    return await line_up(parent, models, heard.said), heard.notes


async def _hold(request: Request, thread: Thread, race: Race) -> None:
    stage = thread.stage
    if request.desk.closing:
        race.stop()
    try:
        with stage.showing(race, race.id, request.act, in_line=False, on_end=race.stop) as posts:
            await race.run(partial(stage.hosts.ask, act=request.act), posts.changed)
    finally:
        thread.race = None


async def open_racer(request: Request, racer: Branch, answer: str) -> None:
    desk, act, parent = request.desk, request.act, request.thread
    async with racer.busy:
        if opened := await request.threads.of(racer):
            raise Problem(f"That racer has a thread: {desk.platform.link(opened.place)}")
        text = f"Racer `{racer.model}` from {desk.platform.link(parent.place)}\n“{racer.title}”"
        title = title_of(f"{racer.model}: {racer.title}")
        thread = await request.threads.open_beside(act, racer, title, desk.outbox.pages(text)[0])
    thread.stage.show_answer(answer, act, *_story(racer))
    link = desk.platform.link(thread.place)
    await desk.outbox.say(parent.place, f"{act.author.name} opened `{racer.model}`: {link}")


def _story(racer: Branch) -> Iterator[Event | Note]:
    """The racer's run once more, from the log."""
    for entry in racer.own_entries:
        if isinstance(entry, MessageEntry) and isinstance(entry.message, AssistantMessage):
            yield events.MessageEnd(message=entry.message)
            yield from (events.ToolExecutionStart(tool_call=c) for c in entry.message.tool_calls)
    for checked in racer.own(Checked).values():
        yield Note("The check passed." if checked.passed else "The check failed.")
