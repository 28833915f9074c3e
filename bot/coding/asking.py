"""One question to a model, with no tools and no history."""

from contextlib import aclosing

from bot.agent.events import Error
from bot.agent.messages import AssistantMessage, UserMessage
from bot.agent.provider import Overflow
from bot.agent.signal import CancelSignal
from bot.coding.tokens import text_tokens
from bot.problem import Problem
from bot.providers.catalog import Model

_UNFINISHED = "The model refused to write it, or did not finish."


class TooLong(Problem):
    def __init__(self, tokens: int) -> None:
        super().__init__("That is too long for the model's window.")
        self.tokens = tokens


async def ask_once(model: Model, system: str, request: str, signal: CancelSignal) -> str:
    response = model.provider.stream_response(
        model=model.vendor_name,
        system=system,
        messages=[UserMessage(content=request)],
        tools=(),
        signal=signal,
    )
    async with aclosing(response):
        async for item in response:
            match item:
                case Overflow():
                    raise TooLong(text_tokens(system + request))
                case Error():
                    raise Problem(item.message)
                case AssistantMessage(stop_reason="stop") if item.text.strip():
                    return item.text.strip()
    raise Problem("It was stopped." if signal.cancelled else _UNFINISHED)
