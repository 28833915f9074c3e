"""Keeps a run within its model's window. To the loop, this is just a provider."""

from collections.abc import Callable, Sequence
from contextlib import aclosing

import anyio.to_thread

from bot.agent.events import Error, Retry
from bot.agent.messages import Message
from bot.agent.provider import Overflow, ProviderStream, ServerLimit
from bot.agent.signal import CancelSignal
from bot.agent.tools import Tool
from bot.branches.branch import Branch
from bot.branches.context.compact import compact, fixed_tokens
from bot.coding.compaction import Room
from bot.coding.cost import find_window, price_rise_of
from bot.coding.summary import Summariser
from bot.coding.tokens import message_tokens, request_tokens
from bot.problem import Problem
from bot.providers.catalog import Model
from bot.sessions.replay import replay

_ATTEMPTS = 4
_LEAST_ROOM = 1000  # tokens; a refusal of less is not taken as the size of the window
_SMALL_REQUEST = 4000  # tokens; below this, a summary is cheap enough to try in any case
_STILL_TOO_LONG = "No summary makes it fit. Fork an earlier answer, or switch with `!model`."
_SUMMARISED = "Older turns were summarised to fit the model's window."
_CHEAPER = "Older turns were summarised, since this model costs much more above {:,} tokens."


class Fitting:
    """Compacts the branch when the window is nearly full, or when the vendor says that it is."""

    def __init__(
        self,
        branch: Branch,
        model: Model,
        *,
        on_compaction: Callable[[list[Message]], None],
    ) -> None:
        self._branch = branch
        self._model = model
        self._on_compaction = on_compaction
        self._fixed = fixed_tokens(branch)
        self._window: int | None = None
        self._looked_up = False
        self._gave_up = False

    async def stream_response(
        self,
        *,
        model: str,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        signal: CancelSignal,
    ) -> ProviderStream:
        messages = await self._ahead_of_time(messages, signal) or messages
        for attempt in range(1, _ATTEMPTS + 1):
            overflow = None
            response = self._model.provider.stream_response(
                model=model, system=system, messages=messages, tools=tools, signal=signal
            )
            async with aclosing(response):
                async for item in response:
                    if isinstance(item, Overflow):
                        overflow = item
                    else:
                        yield item
            if overflow is None:
                return

            if reason := self._beyond_help(messages):
                yield Error(message=f"{overflow.message} {reason}", recoverable=False)
                return
            size = request_tokens(self._fixed, messages)
            if isinstance(overflow, ServerLimit):
                size = min(size, overflow.window or size)
            refused = max(size, self._fixed + _LEAST_ROOM)
            window = self._window = min(self._window or refused, refused)
            shorter, reason = None, _STILL_TOO_LONG
            try:
                shorter = await self._compact(window, signal) if attempt < _ATTEMPTS else None
            except Problem as problem:
                reason = str(problem)
            if not shorter:
                if not signal.cancelled:
                    yield Error(message=f"{overflow.message} {reason}", recoverable=True)
                return
            messages = shorter
            if isinstance(overflow, ServerLimit):
                self._branch.audience.tell(overflow.message)
            yield Retry(
                attempt=attempt + 1,
                max_attempts=_ATTEMPTS,
                delay_seconds=0,
                message="The conversation was too long.",
            )

    def _beyond_help(self, messages: Sequence[Message]) -> str | None:
        """Why no summary would make this request fit."""
        size = self._fixed + sum(map(message_tokens, messages))
        prompt = message_tokens(messages[-1]) if messages[-1].role == "user" else 0
        if size < _SMALL_REQUEST or self._fixed + prompt < size * 9 // 10:
            return None
        if prompt > self._fixed:
            return (
                f"That message alone takes about {prompt:,} tokens. "
                "Send a shorter one, or switch with `!model`."
            )
        return (
            f"The instructions and the list of skills alone take about {self._fixed:,} tokens. "
            "Switch with `!model`, or shorten `AGENTS.md` and start a new thread."
        )

    async def _ahead_of_time(
        self, messages: Sequence[Message], signal: CancelSignal
    ) -> list[Message] | None:
        if len(messages) < 2 or self._gave_up:  # a first request never waits for the look-up
            return None
        if not self._looked_up or self._model.ask_window:  # Ollama lists only loaded models
            known = self._window, await find_window(self._model)
            self._window = min(filter(None, known), default=None)
            self._looked_up = True
        window, size = self._window, request_tokens(self._fixed, messages)
        if not window or size < Room(window, self._fixed).nearly_full:
            return None
        try:
            return await self._compact(window, signal)
        except Problem as problem:  # there may still be room, so the run goes on
            self._gave_up = True
            if not signal.cancelled:
                notice = f"The model's window is nearly full. {problem}"
                self._branch.audience.tell(self._branch.secrets.mask(notice))
            return None

    async def _compact(self, window: int, signal: CancelSignal) -> list[Message] | None:
        branch = self._branch
        branch.audience.show_summarising(True)
        try:
            if not await compact(branch, Summariser(self._model, signal), window):
                return None
        finally:
            branch.audience.show_summarising(False)
        is_for_price = window == await anyio.to_thread.run_sync(price_rise_of, self._model)
        branch.audience.tell(_CHEAPER.format(window) if is_for_price else _SUMMARISED)
        messages = replay(branch.path).messages
        self._on_compaction(messages)
        return messages
