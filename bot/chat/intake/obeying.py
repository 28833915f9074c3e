"""Does what an admitted act asks for."""

from functools import partial

from bot.chat.commands.clicks import press
from bot.chat.commands.forking import fork_by_reply
from bot.chat.commands.run import stop
from bot.chat.commands.table import Invoked, Mistyped, parse_command
from bot.chat.incoming import Clicked, Commanded, Incoming, Said
from bot.chat.intake.request import Request
from bot.chat.intake.routing import Meaning, meaning_of, says_stop
from bot.chat.prompts import prompts
from bot.chat.prompts.hearing import overhear
from bot.chat.threads.thread import Thread
from bot.problem import Problem

_MENTION_ME = "If that was meant for me, mention me. After that you need no mention in this thread."


def is_stop(act: Incoming, thread: Thread | None) -> bool:
    if isinstance(act, Clicked):
        return (act.action or "").startswith("stop:")
    if isinstance(act, Said) and thread and says_stop(act):
        return thread.is_at_work
    command = parse_command(act.text)
    return isinstance(command, Invoked) and command.command.name == "stop"


async def obey(request: Request) -> None:
    act, thread = request.act, request.here
    request.keep_act()
    command = None if isinstance(act, Clicked) else _command_in(act)
    if thread and (command or isinstance(act, Clicked)):  # it may find out that files were lost
        thread.stage.watcher = thread.stage.watcher or act
    if isinstance(act, Clicked):
        await press(request, act)
    elif command:
        await _run_command(request, command)
    elif isinstance(act, Commanded) and not act.text.strip():
        raise Problem("Give me a task, such as `/forkbot fix the failing test`.")
    elif thread is None or isinstance(act, Commanded):
        await prompts.take(request, act.text)
    else:
        match meaning := meaning_of(act, thread):
            case Meaning.STOP:
                await stop(request)
            case Meaning.PROMPT:
                await prompts.take(request, act.text)
            case Meaning.FORK:
                await fork_by_reply(request, act)
            case Meaning.BACKGROUND | Meaning.UNADDRESSED:
                await _overhear(request, act, meaning)
                return  # talk among people gets no receipt
    await request.finish()


def _command_in(act: Said | Commanded) -> Invoked | Mistyped | None:
    asks_help = isinstance(act, Commanded) and act.text.strip().lower() == "help"
    return parse_command("!help" if asks_help else act.text)


async def _run_command(request: Request, found: Invoked | Mistyped) -> None:
    if isinstance(found, Mistyped):
        raise Problem(f"Did you mean `{found.command.usage}`? I did nothing with that message.")
    act = request.act
    if request.here and isinstance(act, Said) and act.to_bot:
        request.here.meet(act.author, addressed=True)
    request.text = found.text
    await found.command.obey(request)


async def _overhear(request: Request, said: Said, meaning: Meaning) -> None:
    desk, thread = request.desk, request.thread
    await overhear(desk, thread.branch, said, said.text)
    if meaning is Meaning.UNADDRESSED and not thread.has_met(said.author):
        thread.meet(said.author, addressed=False)
        desk.later(said, partial(desk.whisper, said, _MENTION_ME))
    await thread.branch.commit()
