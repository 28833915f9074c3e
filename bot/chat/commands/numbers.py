"""Which answer a command is about."""

import re

from bot.chat.incoming import Said
from bot.chat.intake.request import Request
from bot.problem import Problem

_NUMBER = re.compile(r"#?(-?[0-9]{1,9})[:,.]?(?:\s+|$)")


def leading_number(request: Request) -> tuple[int | None, str]:
    """The number that is given, or else that of the answer replied to; and the rest of the text."""
    if given := _NUMBER.match(request.text):
        return int(given[1]), request.text[given.end() :]
    act = request.act
    answer = request.thread.answer_of(act.reply_to) if isinstance(act, Said) else None
    return answer.number if answer else None, request.text


def only_number(request: Request, command: str) -> int | None:
    number, rest = leading_number(request)
    if rest:
        raise Problem(f"`{command}` takes only the number of an answer, as in `{command} 2`.")
    return number
