"""The model that a branch asks, and what that has cost."""

from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any

import anyio.to_thread
from pydantic_core import to_json

from bot.agent.events import Error, MessageDelta, Retry, ThinkingDelta
from bot.agent.messages import AssistantMessage, Usage
from bot.agent.provider import ProviderStream
from bot.branches.branch import Branch
from bot.branches.quotas import RunBudget, today
from bot.branches.records import Spent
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
_TOKENS_A_MINUTE = 3000
_MOST_OUTPUT_TOKENS = 128_000


def model_name(branch: Branch) -> str:
    return branch.model or branch.services.models.default


def thinking_level(branch: Branch) -> ThinkingLevel:
    chosen = (level for level in THINKING_LEVELS if level == branch.thinking)
    return next(chosen, branch.services.models.thinking)


def model_of(
    branch: Branch, name: str, tab: RunBudget, thinking: ThinkingLevel | None = None
) -> Model:
    """The whole session has one cache key, so that a fork finds its parent's cache."""
    models, level = branch.services.models, thinking or thinking_level(branch)
    models.require_allowed(name)
    model = models.catalog.find(name, thinking=level, cache_key=branch.log.id)
    return replace(model, provider=_Metered(branch, model, tab))


@dataclass(frozen=True)
class _Metered:
    """Asks only within the budget, and records each cost at once, so that no crash loses it."""

    branch: Branch
    model: Model
    tab: RunBudget

    async def stream_response(self, **request: Any) -> ProviderStream:
        if refusal := self._over_budget():
            yield refusal
            return
        streamed = 0
        # When the attempt that is not yet recorded began, or will begin after its wait.
        began = inf if request["signal"].cancelled else anyio.current_time()
        try:
            async with aclosing(self.model.provider.stream_response(**request)) as response:
                async for item in response:
                    match item:
                        case MessageDelta() | ThinkingDelta():
                            streamed += len(item.delta.encode())
                        case AssistantMessage():
                            seconds, began = anyio.current_time() - began, inf
                            await self._record(request, item, streamed, seconds)
                            streamed = 0
                        case Retry():
                            began = inf
                            if refusal := self._over_budget():
                                yield refusal
                                return
                        case Error():
                            began = inf
                    yield item
                    if isinstance(item, Retry) and not request["signal"].cancelled:
                        began = anyio.current_time() + item.delay_seconds
        finally:
            seconds = anyio.current_time() - began
            if seconds >= 0:  # it was stopped: the vendor may bill it, unreported
                aborted = AssistantMessage(content=(), stop_reason="aborted")
                await self._record(request, aborted, streamed, seconds)

    def _over_budget(self) -> Error | None:
        try:
            self.tab.check()
        except Problem as problem:
            return Error(message=str(problem), recoverable=True)
        return None

    async def _record(
        self, request: dict[str, Any], reply: AssistantMessage, streamed: int, seconds: float
    ) -> None:
        """Record what a reply cost. `streamed` is the bytes of its text and its thinking."""
        usage = counted = reply.usage or Usage()
        if not (usage.input_tokens or usage.cache_read_tokens):
            counted = _guess_usage(request, reply, streamed)
        if reply.stop_reason in ("error", "aborted"):  # any count may be from before the output
            most = self.model.settings.max_output_tokens or _MOST_OUTPUT_TOKENS
            unseen = min(int(max(seconds, 0) // 60) * _TOKENS_A_MINUTE, most)
            written = max(counted.output_tokens, streamed // BYTES_PER_TOKEN, unseen)
            counted = counted.model_copy(update={"output_tokens": written})
        guessed = counted != usage or reply.stop_reason == "error"
        price = partial(cost_of, self.model, counted, reply.reported_cost, guessed=guessed)
        with anyio.CancelScope(shield=True):
            cost = await anyio.to_thread.run_sync(price)
        spent = Spent(
            run=self.tab.run,
            model=self.model.name,
            usage=usage,
            cost=None if isinstance(cost, EstimatedCost) else cost,
            estimate=cost.dollars if isinstance(cost, EstimatedCost) else None,
            payer=self.tab.payer,
            day=today(),
        )
        self.tab.add(spent)
        self.branch.record(spent)
        meter = self.branch.services.meter
        meter.count("dollars", spent.charge)
        meter.count("estimated_dollars", spent.estimate or 0)
        meter.count("tokens", spent.usage.input_tokens, kind="input")
        meter.count("tokens", spent.usage.output_tokens, kind="output")


def _guess_usage(request: dict[str, Any], reply: AssistantMessage, streamed: int) -> Usage:
    """Estimate the tokens of a request that the server did not count, as if none were cached."""
    tools = (f"{tool.description}{tool.schema}" for tool in request["tools"])
    fixed = text_tokens(request["system"] + "".join(tools))
    written = (streamed + len(to_json(reply.tool_calls))) // BYTES_PER_TOKEN
    return Usage(
        input_tokens=request_tokens(fixed, request["messages"]),
        output_tokens=max(written, reply.usage.output_tokens if reply.usage else 0),
    )


def costs(branch: Branch, run: str | None = None) -> tuple[Cost, ...]:
    """Return the cost of each request of one run, or of all that the branch has made itself."""
    return tuple(spent.amount for spent in branch.own(Spent).values() if run in (None, spent.run))
