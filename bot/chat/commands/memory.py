"""`!remember`, `!memory`, `!forget`, and the button under a fact that the agent proposes.

Their code is imported at first use, so that an idle bot spends no memory on it.
"""

from bot.chat.events import ButtonEvent
from bot.chat.request import Request


async def remember(request: Request) -> None:
    from bot.chat import memory_requests

    await memory_requests.remember(request)


async def show(request: Request) -> None:
    from bot.chat import memory_requests

    await memory_requests.show(request)


async def forget(request: Request) -> None:
    from bot.chat import memory_requests

    await memory_requests.forget(request)


async def press_remember(request: Request, click: ButtonEvent, entry: str) -> None:
    from bot.chat import memory_requests

    await memory_requests.confirm(request, click, entry)
