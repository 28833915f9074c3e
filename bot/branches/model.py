"""The model that a branch asks. Each request is held to the budgets, and its cost recorded."""

from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio.to_thread
from pydantic_core import to_json

from bot.agent.events import Error, MessageDelta, Retry, ThinkingDelta
from bot.agent.messages import AssistantMessage, Usage
from bot.agent.provider import ProviderStream
from bot.branches.branch import Branch
from bot.branches.records import RequestCost
from bot.branches.spending import RunBudget, today
from bot.coding.usage import (
    BYTES_PER_TOKEN,
    Cost,
    EstimatedCost,
    cost_of,
    request_tokens,
    text_tokens,
)
from bot.problem import Problem
from bot.providers.catalog import Model
from bot.providers.thinking import THINKING_LEVELS, ThinkingLevel

# What a model is assumed to write in a minute, and in all, when the vendor never reports it.
_TOKENS_PER_MINUTE = 3000
_MAX_OUTPUT_TOKENS = 128_000


def model_name(branch: Branch) -> str:
    """Return the name of the model that was chosen for the branch, or else the default one."""
    return branch.model or branch.services.models.default


def thinking_level(branch: Branch) -> ThinkingLevel:
    """Return the thinking level that was chosen for the branch, or else the default one."""
    chosen = (level for level in THINKING_LEVELS if level == branch.thinking)
    return next(chosen, branch.services.models.thinking)


def metered_model(
    branch: Branch, name: str, budget: RunBudget, thinking: ThinkingLevel | None = None
) -> Model:
    """Return a model whose requests are charged to `budget`, and recorded in the branch's log.

    The whole session has one cache key, so that a fork finds its parent's cache.
    """
    models, level = branch.services.models, thinking or thinking_level(branch)
    models.require_allowed(name)
    model = models.catalog.find(name, thinking=level, cache_key=branch.log.id)
    return replace(model, provider=_MeteredProvider(branch, model, budget))


def costs(branch: Branch, run: str | None = None) -> tuple[Cost, ...]:
    """Return the cost of each request of one run, or of all that the branch has made itself."""
    return tuple(
        spent.amount for spent in branch.own(RequestCost).values() if run in (None, spent.run)
    )


@dataclass(frozen=True)
class _MeteredProvider:
    """Sends requests only within the budget, and records each cost before a crash can lose it."""

    branch: Branch
    model: Model
    budget: RunBudget

    async def stream_response(self, **request: Any) -> ProviderStream:
        if refusal := self._budget_error():
            yield refusal
            return
        signal, streamed_bytes = request["signal"], 0
        # When the attempt in flight began, or will begin after a retry's wait. It is None while
        # there is no attempt whose cost has yet to be recorded.
        began = None if signal.cancelled else anyio.current_time()
        try:
            async with aclosing(self.model.provider.stream_response(**request)) as response:
                async for item in response:
                    match item:
                        case MessageDelta() | ThinkingDelta():
                            streamed_bytes += len(item.delta.encode())
                        case AssistantMessage():
                            seconds, began = _seconds_since(began), None
                            await self._record(request, item, streamed_bytes, seconds)
                            streamed_bytes = 0
                        case Retry():
                            began = None
                            if refusal := self._budget_error():
                                yield refusal
                                return
                        case Error():
                            began = None
                    yield item
                    if isinstance(item, Retry) and not signal.cancelled:
                        began = anyio.current_time() + item.delay_seconds
        finally:
            # An attempt that was stopped in flight reports no usage, but the vendor may bill it.
            if began is not None and began <= anyio.current_time():
                aborted = AssistantMessage(content=(), stop_reason="aborted")
                await self._record(request, aborted, streamed_bytes, _seconds_since(began))

    def _budget_error(self) -> Error | None:
        try:
            self.budget.check()
        except Problem as problem:
            return Error(message=str(problem), recoverable=True)
        return None

    async def _record(
        self, request: dict[str, Any], reply: AssistantMessage, streamed_bytes: int, seconds: float
    ) -> None:
        """Record what a reply cost. `streamed_bytes` counts its text and its thinking."""
        usage = counted = reply.usage or Usage()
        if not (usage.input_tokens or usage.cache_read_tokens):
            counted = _guess_usage(request, reply, streamed_bytes)
        if reply.stop_reason in ("error", "aborted"):  # a count may predate the output
            limit = self.model.settings.max_output_tokens or _MAX_OUTPUT_TOKENS
            assumed = min(int(seconds // 60) * _TOKENS_PER_MINUTE, limit)
            written = max(counted.output_tokens, streamed_bytes // BYTES_PER_TOKEN, assumed)
            counted = counted.model_copy(update={"output_tokens": written})
        guessed = counted != usage or reply.stop_reason == "error"
        price = partial(cost_of, self.model, counted, reply.reported_cost, guessed=guessed)
        with anyio.CancelScope(shield=True):
            cost = await anyio.to_thread.run_sync(price)
        spent = RequestCost(
            run=self.budget.run,
            model=self.model.name,
            usage=usage,
            cost=None if isinstance(cost, EstimatedCost) else cost,
            estimate=cost.dollars if isinstance(cost, EstimatedCost) else None,
            payer=self.budget.payer,
            day=today(),
        )
        self.budget.add(spent)
        self.branch.record(spent)
        meter = self.branch.services.meter
        meter.count("dollars", spent.charge)
        meter.count("estimated_dollars", spent.estimate or 0)
        meter.count("tokens", spent.usage.input_tokens, kind="input")
        meter.count("tokens", spent.usage.output_tokens, kind="output")


def _guess_usage(request: dict[str, Any], reply: AssistantMessage, streamed_bytes: int) -> Usage:
    """Estimate the tokens of a request that the server did not count, as if none were cached."""
    tools = (f"{tool.description}{tool.schema}" for tool in request["tools"])
    fixed = text_tokens(request["system"] + "".join(tools))
    written = (streamed_bytes + len(to_json(reply.tool_calls))) // BYTES_PER_TOKEN
    return Usage(
        input_tokens=request_tokens(fixed, request["messages"]),
        output_tokens=max(written, reply.usage.output_tokens if reply.usage else 0),
    )


def _seconds_since(moment: float | None) -> float:
    return 0 if moment is None else max(anyio.current_time() - moment, 0)
