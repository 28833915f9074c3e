"""What a message in one of the bot's threads means."""

import re
from enum import Enum, auto

from bot.chat.incoming import Said
from bot.chat.prompts.options import Options, split_options
from bot.chat.records import is_muted
from bot.chat.threads.thread import Thread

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


def says_stop(said: Said) -> bool:
    """Whether a message is only "stop" or the like, whatever its case and punctuation."""
    if said.to_other or said.attachments or len(said.text) > _LONGEST_STOP:
        return False
    text = _LAST_MENTION.sub("", said.text) if said.to_bot else said.text
    return bool(_STOP.fullmatch(" ".join(_NOT_WORDS.sub(" ", text.lower()).split())))


def meaning_of(said: Said, thread: Thread) -> Meaning:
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
