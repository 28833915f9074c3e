"""`!schedule` and `!schedules`, with the buttons that remove and resume a schedule."""

from typing import TYPE_CHECKING

from bot.chat.events import ButtonEvent
from bot.chat.request import Request
from bot.problem import Problem

if TYPE_CHECKING:
    from bot.chat.schedules.requests import ScheduleRequest


async def schedule(request: Request) -> None:
    """Make a schedule in this channel."""
    await _schedule_request(request).make()


async def schedules(request: Request) -> None:
    """List this channel's schedules, or remove or resume one."""
    match request.text.lower().replace("`", "").split():
        case []:
            await _schedule_request(request).list_all()
        case ["remove", name]:
            await _schedule_request(request).remove(name)
        case ["resume", name]:
            await _schedule_request(request).resume(name)
        case _:
            raise Problem(
                "Write `!schedules`, `!schedules remove ID` or `!schedules resume ID`. "
                "`!schedule WHEN -- PROMPT` makes a new one."
            )


async def press_remove(request: Request, click: ButtonEvent, name: str) -> None:
    await _schedule_request(request).remove(name)


async def press_resume(request: Request, click: ButtonEvent, name: str) -> None:
    await _schedule_request(request).resume(name)


def _schedule_request(request: Request) -> "ScheduleRequest":
    # A bot without schedules spends no memory on their code.
    from bot.chat.schedules.requests import ScheduleRequest

    return ScheduleRequest(request)
