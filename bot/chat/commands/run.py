"""Commands about what runs, and when."""

import re
from functools import partial

from bot.branches.branch import Branch
from bot.branches.idle import discard
from bot.chat import prompts
from bot.chat.agenda import Ask
from bot.chat.hearing import accepted, hear, overhear
from bot.chat.incoming import Clicked, Commanded
from bot.chat.options import Options, split_options
from bot.chat.records import Muted
from bot.chat.request import Request
from bot.problem import Problem

_AS_CODE = re.compile(r"```(?:(?:sh|bash|shell|console)\n)?(.*)```|`([^`]*)`", re.DOTALL)
_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "—": "--", "\xa0": " "})


async def stop(request: Request) -> None:
    thread, person = request.thread, request.act.author
    request.require_owner(thread, "stop it")
    note, has_post = f"Stopped by {person.name}.", thread.run or thread.race
    stopped = thread.stop(note)
    if not has_post:
        opening = note if stopped else "Nothing is running."
        request.reply(" ".join(filter(None, [opening, thread.agenda.held_note])))


async def aside(request: Request) -> None:
    await overhear(request.desk, request.thread.branch, request.act, request.text)


async def queue(request: Request) -> None:
    if not request.text:
        raise Problem("Write it as `!queue TEXT`. That runs once this run has ended.")
    await prompts.take(request, request.text, queued=True)


async def go_on(request: Request, click: Clicked, answer: str) -> None:
    """The Continue button: a new run, with a new allowance."""
    thread = request.thread
    if thread.in_mid_run or next(reversed(thread.branch.answers), None) != answer:
        raise Problem("This thread has already gone on from there.")
    request.desk.require_budget(click)
    prompt = thread.branch.accept(accepted(request.desk, click, "Go on with what you were doing."))
    await thread.branch.commit()
    thread.ask(prompt, click)


async def shell(request: Request) -> None:
    desk, act, here = request.desk, request.act, request.here
    request.require_maintainer("use `!sh`")
    has_clone = here and here.branch.base
    options, text = (Options(), request.text) if has_clone else split_options(request.text)
    if not (command := shell_command(text)):
        raise Problem("Write it as `!sh COMMAND`, such as `!sh git status`.")
    branch = here.branch if here else Branch.create(desk.services)
    try:
        prompts.aim(desk, branch, act, options)
    except Problem as problem:
        if here is None:
            await discard(branch)
        raise Problem(f"{problem} Name one after `!sh`, as `repo:NAME`.") from None
    heard = await hear(desk, branch, act, f"!sh {command}")
    branch.use_model(options.model)
    heard.accept_background(branch)
    entry = branch.accept(heard.said.model_copy(update={"background": True}))
    if not branch.title:
        branch.name_after(f"$ {command}")
    await branch.commit()
    if here and isinstance(act, Commanded):
        request.reply(desk.quote(act))
    thread = await request.thread_for(branch)
    if heard.notes:
        desk.later(act, partial(desk.outbox.say, thread.place, "\n".join(heard.notes)))
    thread.agenda.add(entry, Ask(act, queued=True, command=command))


def shell_command(text: str) -> str:
    """Chat apps curl quotes and join hyphens, but not in code."""
    if code := _AS_CODE.fullmatch(text.strip()):
        return (code[1] or code[2] or "").strip()
    return text.translate(_TYPOGRAPHY).strip()


async def mute(request: Request) -> None:
    request.thread.branch.record(Muted(on=True))
    request.reply("In this thread I now answer only mentions. `!unmute` changes that.")


async def unmute(request: Request) -> None:
    request.thread.branch.record(Muted(on=False))
    request.thread.meet(request.act.author, addressed=True)
    request.reply("Whoever has addressed me in this thread needs no mention now.")
