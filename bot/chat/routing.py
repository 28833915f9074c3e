"""Decides what an event means, and passes it to its button, its command or the prompt handler."""

import re
from enum import Enum, auto
from functools import partial

from bot.chat import prompts
from bot.chat.commands.branching import fork_by_reply
from bot.chat.commands.buttons import handle_button
from bot.chat.commands.runs import stop
from bot.chat.commands.table import Invoked, Mistyped, parse_command
from bot.chat.events import ButtonEvent, MessageEvent, SlashCommandEvent, UserEvent
from bot.chat.prompt_context import store_background
from bot.chat.prompts import PromptOptions, split_options
from bot.chat.records import is_muted
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem

_STOP = re.compile(
    r"(?:(?:please|pls|ok|okay|no|wait) )*(?:stop|cancel|abort|halt)"
    r"(?: (?:stop|it|that|this|now|please|pls))*"
)
_LONGEST_STOP = 100  # characters
_NOT_WORDS = re.compile(r"[^\w?@]+|_")
_LAST_MENTION = re.compile(r"\s@\S+\s*$")
_MENTION_ME = "If that was meant for me, mention me. After that you need no mention in this thread."


class Meaning(Enum):
    """What a message in one of the bot's threads means, if it is not a command."""

    STOP = auto()
    """Nothing but "stop" or the like, while there is something to stop."""
    PROMPT = auto()
    FORK = auto()
    """A reply to an earlier answer."""
    BACKGROUND = auto()
    """Plainly not a prompt, so nobody is told how to make it one."""
    UNADDRESSED = auto()
    """Background too, but its author may have meant it as a prompt."""


async def handle_event(request: Request) -> None:
    """Do what an admitted event asks for."""
    event, thread = request.event, request.thread
    request.store_event()
    command = None if isinstance(event, ButtonEvent) else _command_in(event)
    if thread and (command or isinstance(event, ButtonEvent)):
        # The handler may find that a power cut cost some files, and that must be told to someone.
        thread.last_requester = thread.last_requester or event
    if isinstance(event, ButtonEvent):
        await handle_button(request, event)
    elif command:
        await _run_command(request, command)
    elif isinstance(event, SlashCommandEvent) and not event.text.strip():
        raise Problem("Give me a task, such as `/forkbot fix the failing test`.")
    elif thread is None or isinstance(event, SlashCommandEvent):
        await prompts.handle_prompt(request, event.text)
    else:
        match meaning := meaning_of(event, thread):
            case Meaning.STOP:
                await stop(request)
            case Meaning.PROMPT:
                await prompts.handle_prompt(request, event.text)
            case Meaning.FORK:
                await fork_by_reply(request, event)
            case Meaning.BACKGROUND | Meaning.UNADDRESSED:
                await _keep_as_background(request, event, meaning)
                return  # talk among people gets no receipt
    await request.finish()


def meaning_of(message: MessageEvent, thread: Thread) -> Meaning:
    """Return what a message that is not a command means in one of the bot's threads."""
    if says_stop(message) and thread.has_work_to_stop:
        return Meaning.STOP
    only_forwards = message.quotes and not (message.text or message.attachments or message.to_bot)
    if message.to_other or only_forwards:
        return Meaning.BACKGROUND
    answer = thread.answer_of(message.reply_to)
    if answer and answer.number != thread.branch.latest_number:
        return Meaning.FORK
    if message.to_bot or thread.run_of(message.reply_to) or thread.listens_to(message.author):
        return Meaning.PROMPT
    options, rest = split_options(message.text)
    if options != PromptOptions() and not rest.strip() and not thread.branch.has_model_reply:
        return Meaning.PROMPT  # it answers the bot's question for a repository or a model
    return Meaning.BACKGROUND if is_muted(thread.branch) else Meaning.UNADDRESSED


def is_for_bot(event: UserEvent, thread: Thread | None) -> bool:
    """Return whether an event asks something of the bot, and is not talk among people."""
    if not isinstance(event, MessageEvent) or event.to_bot or parse_command(event.text):
        return True
    for_bot = (Meaning.STOP, Meaning.PROMPT, Meaning.FORK)
    return thread is not None and meaning_of(event, thread) in for_bot


def is_stop(event: UserEvent, thread: Thread | None) -> bool:
    """Return whether an event is the Stop button, `!stop`, or a plain word to that effect."""
    if isinstance(event, ButtonEvent):
        return (event.action or "").startswith("stop:")
    if isinstance(event, MessageEvent) and thread and says_stop(event):
        return thread.has_work_to_stop
    command = parse_command(event.text)
    return isinstance(command, Invoked) and command.command.name == "stop"


def says_stop(message: MessageEvent) -> bool:
    """Return whether a message is only "stop" or the like, whatever its case and punctuation."""
    if message.to_other or message.attachments or len(message.text) > _LONGEST_STOP:
        return False
    text = _LAST_MENTION.sub("", message.text) if message.to_bot else message.text
    return bool(_STOP.fullmatch(" ".join(_NOT_WORDS.sub(" ", text.lower()).split())))


def _command_in(event: MessageEvent | SlashCommandEvent) -> Invoked | Mistyped | None:
    asks_help = isinstance(event, SlashCommandEvent) and event.text.strip().lower() == "help"
    return parse_command("!help" if asks_help else event.text)


async def _run_command(request: Request, found: Invoked | Mistyped) -> None:
    if isinstance(found, Mistyped):
        raise Problem(f"Did you mean `{found.command.usage}`? I did nothing with that message.")
    event = request.event
    if request.thread and isinstance(event, MessageEvent) and event.to_bot:
        request.thread.add_participant(event.author, addressed=True)
    request.text = found.text
    await found.command.handle(request)


async def _keep_as_background(request: Request, message: MessageEvent, meaning: Meaning) -> None:
    """Store talk for the next prompt, and tell a newcomer once how to address the bot."""
    thread = request.require_thread()
    await store_background(request, thread.branch, message.text)
    if meaning is Meaning.UNADDRESSED and not thread.has_participant(message.author):
        thread.add_participant(message.author, addressed=False)
        request.tasks.spawn(message, partial(request.tasks.reply_ephemeral, message, _MENTION_ME))
    await thread.branch.commit()
