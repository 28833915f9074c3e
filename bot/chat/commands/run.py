"""Commands about what runs, and when."""

import re

from bot.branches.running.story import shell_runs
from bot.branches.secrets import check_before_masking
from bot.chat.incoming import Clicked, Commanded
from bot.chat.intake.request import Request
from bot.chat.jobs.jobs import Asking, Shelling
from bot.chat.prompts import prompts
from bot.chat.prompts.hearing import accepted, overhear
from bot.chat.prompts.options import Options, split_options
from bot.chat.records import Muted
from bot.problem import Problem

_AS_CODE = re.compile(r"```(?:(?:sh|bash|shell|console)\n)?(.*)```|`([^`]*)`", re.DOTALL)
_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "—": "--", "\xa0": " "})


async def stop(request: Request) -> None:
    thread, person = request.thread, request.act.author
    request.require_owner(thread, "stop it")
    note, run, has_post = f"Stopped by {person.name}.", thread.run, thread.race or thread.pushes
    with request.concluding():
        stopped = thread.stop(note)
        leftovers = [] if run else thread.agenda.waiting.leftovers()  # a run's post has them
        if leftovers or not (run or has_post):
            request.reply(" ".join([note if stopped else "Nothing is running.", *leftovers]))


async def aside(request: Request) -> None:
    await overhear(request.desk, request.thread.branch, request.act, request.text)


async def queue(request: Request) -> None:
    if not request.text:
        raise Problem("Write it as `!queue TEXT`. That runs once this run has ended.")
    if request.here and request.here.race:
        raise Problem("A race has no one end to go on from. Adopt or open a racer, then ask.")
    await prompts.take(request, request.text, queued=True)


def go_on(request: Request, click: Clicked, answer: str) -> None:
    """The Continue button: a new run, with a new allowance."""
    thread, branch = request.thread, request.thread.branch
    by_shell = shell_runs(branch)
    by_model = [key for key, each in branch.answers.items() if each.run not in by_shell]
    if thread.in_mid_run or by_model[-1:] != [answer]:
        raise Problem("This thread has already gone on from there.")
    request.desk.require_budget(click)
    with request.concluding():
        said = accepted(request.desk, click, "Go on with what you were doing.")
        request.owe(Asking(prompt=branch.accept(said)))


async def shell(request: Request) -> None:
    desk, act, here = request.desk, request.act, request.here
    request.require_maintainer("use `!sh`")
    has_clone = here and here.branch.base
    options, text = (Options(), request.text) if has_clone else split_options(request.text)
    if not (command := shell_command(text)):
        raise Problem("Write it as `!sh COMMAND`, such as `!sh git status`.")
    prompts.require_room(request, command)
    branch = request.branch()
    prompt = await prompts.gather(desk, branch, act, options, "")
    if prompt.question:
        raise Problem(f"{prompt.question} Name one after `!sh`, as `repo:NAME`.")
    await check_before_masking(branch, command)
    if branch.secrets.mask(command) != command:
        raise Problem(
            "That command holds a secret, which I would have to store, so I did not run it. "
            "If the repository's `env` lists its variable, write `$NAME` instead."
        )
    with request.concluding():
        branch.use_model(options.model)
        prompt.heard.accept_background(branch)
        if not branch.title:
            branch.name_after(f"$ {command}")
        echo = [desk.quote(act)] if here and isinstance(act, Commanded) else []
        if lines := [*echo, *prompt.heard.notes]:
            request.reply("\n".join(lines))
        said = prompt.heard.said.model_copy(update={"text": command, "lead": "!sh "})
        request.owe(Shelling(said=said))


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
