"""Does what an admitted act asks for."""

from functools import partial

from bot.chat import prompts
from bot.chat.clicks import press
from bot.chat.commands.table import Invoked, Mistyped, parse_command
from bot.chat.forking import fork_thread
from bot.chat.hearing import overhear
from bot.chat.incoming import Clicked, Commanded, Incoming, Said
from bot.chat.request import Request
from bot.chat.routing import Meaning, meaning_of
from bot.problem import Problem

_MENTION_ME = "If that was meant for me, mention me. After that you need no mention in this thread."


def is_stop(act: Incoming) -> bool:
    if isinstance(act, Clicked):
        return (act.action or "").startswith("stop:")
    command = parse_command(act.text)
    return isinstance(command, Invoked) and command.command.name == "stop"


async def obey(request: Request) -> None:
    act, thread = request.act, request.here
    if thread:
        request.branch()
    if isinstance(act, Clicked):
        await press(request, act)
        return await request.finish()
    asks_help = isinstance(act, Commanded) and act.text.strip().lower() == "help"
    match parse_command("!help" if asks_help else act.text):
        case Invoked(command, text):
            if thread and isinstance(act, Said) and act.to_bot:
                thread.meet(act.author, addressed=True)
            request.text = text
            await command.obey(request)
        case Mistyped(command):
            raise Problem(f"Did you mean `{command.usage}`? I did nothing with that message.")
        case None if thread and isinstance(act, Said):
            return await _hear(request, act)
        case None if isinstance(act, Commanded) and not act.text.strip():
            raise Problem("Give me a task, such as `/forkbot fix the failing test`.")
        case None:
            await prompts.take(request, act.text)
    return await request.finish()


async def _hear(request: Request, said: Said) -> None:
    desk, thread = request.desk, request.thread
    match meaning_of(said, thread):
        case Meaning.PROMPT:
            await prompts.take(request, said.text)
        case Meaning.FORK:
            answer = thread.answer_of(said.reply_to)
            assert answer
            await fork_thread(request, answer.number, said.text, by_reply=True)
        case meaning:
            await overhear(desk, thread.branch, said, said.text)
            if meaning is Meaning.UNADDRESSED and not thread.has_met(said.author):
                thread.meet(said.author, addressed=False)
                desk.later(said, partial(desk.whisper, said, _MENTION_ME))
            return await thread.branch.commit()
    return await request.finish()
