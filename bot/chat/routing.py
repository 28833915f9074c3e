"""What a message in one of the bot's threads means.

Does what an admitted act asks for.

Lets an act in or turns it away, the same way for a message, a command and a click.
"""

import re
from enum import Enum, auto
from functools import partial

from bot.branches.branch import Branch
from bot.chat import prompts
from bot.chat.access import usable_repos
from bot.chat.commands.buttons import press
from bot.chat.commands.run import stop
from bot.chat.commands.table import Invoked, Mistyped, parse_command
from bot.chat.commands.tree import fork_by_reply
from bot.chat.context import ChatContext
from bot.chat.cursor import SeenSet
from bot.chat.events import ButtonEvent, ChatEvent, MessageEvent, SlashCommandEvent, UserEvent
from bot.chat.prompt_context import store_background
from bot.chat.prompts import Options, split_options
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


class Meaning(Enum):
    STOP = auto()
    """Nothing but "stop" or the like, while there is something to stop."""
    PROMPT = auto()
    FORK = auto()
    """A reply to an earlier answer."""
    BACKGROUND = auto()
    """Plainly not a prompt, so nobody is told how to make it one."""
    UNADDRESSED = auto()


def says_stop(said: MessageEvent) -> bool:
    """Whether a message is only "stop" or the like, whatever its case and punctuation."""
    if said.to_other or said.attachments or len(said.text) > _LONGEST_STOP:
        return False
    text = _LAST_MENTION.sub("", said.text) if said.to_bot else said.text
    return bool(_STOP.fullmatch(" ".join(_NOT_WORDS.sub(" ", text.lower()).split())))


def meaning_of(said: MessageEvent, thread: Thread) -> Meaning:
    if says_stop(said) and thread.is_at_work:
        return Meaning.STOP
    only_forwards = said.quotes and not (said.text or said.attachments or said.to_bot)
    if said.to_other or only_forwards:
        return Meaning.BACKGROUND
    answer = thread.answer_of(said.reply_to)
    if answer and answer.number != thread.branch.latest_number:
        return Meaning.FORK
    if said.to_bot or thread.run_of(said.reply_to) or thread.listens_to(said.author):
        return Meaning.PROMPT
    options, rest = split_options(said.text)
    if options != Options() and not rest.strip() and not thread.branch.under_way:
        return Meaning.PROMPT  # the bot has asked for just that
    return Meaning.BACKGROUND if is_muted(thread.branch) else Meaning.UNADDRESSED


_MENTION_ME = "If that was meant for me, mention me. After that you need no mention in this thread."


def is_stop(act: UserEvent, thread: Thread | None) -> bool:
    if isinstance(act, ButtonEvent):
        return (act.action or "").startswith("stop:")
    if isinstance(act, MessageEvent) and thread and says_stop(act):
        return thread.is_at_work
    command = parse_command(act.text)
    return isinstance(command, Invoked) and command.command.name == "stop"


async def handle_event(request: Request) -> None:
    act, thread = request.act, request.here
    request.keep_act()
    command = None if isinstance(act, ButtonEvent) else _command_in(act)
    if thread and (command or isinstance(act, ButtonEvent)):  # it may find out that files were lost
        thread.stage.watcher = thread.stage.watcher or act
    if isinstance(act, ButtonEvent):
        await press(request, act)
    elif command:
        await _run_command(request, command)
    elif isinstance(act, SlashCommandEvent) and not act.text.strip():
        raise Problem("Give me a task, such as `/forkbot fix the failing test`.")
    elif thread is None or isinstance(act, SlashCommandEvent):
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


def _command_in(act: MessageEvent | SlashCommandEvent) -> Invoked | Mistyped | None:
    asks_help = isinstance(act, SlashCommandEvent) and act.text.strip().lower() == "help"
    return parse_command("!help" if asks_help else act.text)


async def _run_command(request: Request, found: Invoked | Mistyped) -> None:
    if isinstance(found, Mistyped):
        raise Problem(f"Did you mean `{found.command.usage}`? I did nothing with that message.")
    act = request.act
    if request.here and isinstance(act, MessageEvent) and act.to_bot:
        request.here.meet(act.author, addressed=True)
    request.text = found.text
    await found.command.obey(request)


async def _overhear(request: Request, said: MessageEvent, meaning: Meaning) -> None:
    desk, thread = request.desk, request.thread
    await store_background(desk, thread.branch, said, said.text)
    if meaning is Meaning.UNADDRESSED and not thread.has_met(said.author):
        thread.meet(said.author, addressed=False)
        desk.later(said, partial(desk.reply_ephemeral, said, _MENTION_ME))
    await thread.branch.commit()


_DAY = 24 * 3600  # a private message does not last, so a later try gets the reason again


class Admission:
    def __init__(self, desk: ChatContext) -> None:
        self._desk = desk
        self._told = SeenSet(_DAY)

    def admits(self, act: UserEvent, thread: Thread | None) -> bool:
        """Raises the reason for a refusal, once, and not to those who only talk to each other."""
        try:
            require_access(self._desk, act, thread.branch if thread else None)
        except Problem as refusal:
            way = (act.post, act.action) if isinstance(act, ButtonEvent) else type(act).__name__
            occasion = (act.author.id, act.place, way, str(refusal))
            if _is_for_bot(act, thread) and self._told.is_first(occasion):
                raise
            return False
        return True


def require_access(desk: ChatContext, act: ChatEvent, branch: Branch | None) -> None:
    if not desk.access.admits(act.author):
        raise Problem(
            "You may not use forkbot here. "
            f"Its operator lists all who may in {desk.access.setting}."
        )
    usable = usable_repos(desk.services.repos, act)
    if branch and (repo := branch.target.repo) and repo not in usable:
        raise Problem(
            f"`{repo}` may no longer be used in this channel. The operator can add "
            f"`{act.place.channel}` to `repos.{repo}.channels`."
        )


def _is_for_bot(act: UserEvent, thread: Thread | None) -> bool:
    if not isinstance(act, MessageEvent) or act.to_bot or parse_command(act.text):
        return True
    for_bot = (Meaning.STOP, Meaning.PROMPT, Meaning.FORK)
    return thread is not None and meaning_of(act, thread) in for_bot
