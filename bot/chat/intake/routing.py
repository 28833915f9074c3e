"""What a message in one of the bot's threads means."""

from enum import Enum, auto

from bot.chat.incoming import Said
from bot.chat.prompts.options import Options, split_options
from bot.chat.records import is_muted
from bot.chat.threads.thread import Thread


class Meaning(Enum):
    PROMPT = auto()
    FORK = auto()
    """A reply to an earlier answer."""
    BACKGROUND = auto()
    """Plainly not a prompt, so nobody is told how to make it one."""
    UNADDRESSED = auto()


def meaning_of(said: Said, thread: Thread) -> Meaning:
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
