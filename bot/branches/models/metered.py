"""The model that a branch asks, and what that has cost."""

from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

import anyio.to_thread

from bot.agent.events import Error, MessageDelta, ThinkingDelta
from bot.agent.messages import AssistantMessage, Usage
from bot.agent.provider import ProviderStream
from bot.branches.branch import Branch
from bot.branches.models.ledger import Tab, today
from bot.branches.records import Spent
from bot.branches.services import Services
from bot.coding.cost import cost_of
from bot.coding.tokens import BYTES_A_TOKEN, request_tokens, text_tokens
from bot.problem import Problem
from bot.providers.catalog import Model
from bot.providers.thinking import THINKING_LEVELS, ThinkingLevel


def check_model(services: Services, name: str) -> None:
    """Only the vendor knows whether the model exists."""
    _require_allowed(services, name)
    services.models.find(name)


def _require_allowed(services: Services, name: str) -> None:
    if name != services.models.default and not services.choices.allows(name):
        names = ", ".join(f"`{each}`" for each in on_offer(services))
        raise Problem(f"The operator does not allow `{name}`. Pick one of these: {names}.")


def on_offer(services: Services) -> list[str]:
    names = services.choices.allowed or services.models.suggestions()
    return list(dict.fromkeys([services.models.default, *names]))


def model_name(branch: Branch) -> str:
    return branch.model or branch.services.models.default


def thinking_level(branch: Branch) -> ThinkingLevel:
    chosen = (level for level in THINKING_LEVELS if level == branch.thinking)
    return next(chosen, branch.services.choices.thinking)


def model_of(branch: Branch, name: str, tab: Tab, thinking: ThinkingLevel | None = None) -> Model:
    """The whole session has one cache key, so that a fork finds its parent's cache."""
    _require_allowed(branch.services, name)
    models, level = branch.services.models, thinking or thinking_level(branch)
    model = models.find(name, thinking=level, cache_key=branch.log.id)
    return replace(model, provider=_Metered(branch, model, tab))


@dataclass(frozen=True)
class _Metered:
    """Asks only within the budget, and records each cost at once, so that no crash loses it."""

    branch: Branch
    model: Model
    tab: Tab

    async def stream_response(self, **request: Any) -> ProviderStream:
        try:
            self.tab.check()
        except Problem as problem:
            yield Error(message=str(problem), recoverable=True)
            return
        streamed = 0
        async with aclosing(self.model.provider.stream_response(**request)) as response:
            async for item in response:
                if isinstance(item, MessageDelta | ThinkingDelta):
                    streamed += len(item.delta.encode())
                elif isinstance(item, AssistantMessage):
                    await self._record(item.usage)
                    streamed = 0
                yield item
        if streamed:  # stopped or broken off: the vendor may bill it, but reports nothing
            read = request_tokens(text_tokens(request["system"]), request["messages"])
            await self._record(
                None, Usage(input_tokens=read, output_tokens=streamed // BYTES_A_TOKEN)
            )

    async def _record(self, usage: Usage | None, guess: Usage | None = None) -> None:
        async def price(tokens: Usage | None) -> float | None:
            return await anyio.to_thread.run_sync(cost_of, self.model, tokens)

        spent = Spent(
            run=self.tab.run,
            model=self.model.name,
            usage=usage or Usage(),
            cost=await price(usage),
            estimate=await price(guess) if guess else None,
            payer=self.tab.payer,
            day=today(),
        )
        self.tab.add(spent)
        self.branch.record(spent)
        meter = self.branch.services.meter
        meter.count("dollars", spent.charge)
        meter.count("tokens", spent.usage.input_tokens, kind="input")
        meter.count("tokens", spent.usage.output_tokens, kind="output")


def costs(branch: Branch, run: str | None = None) -> tuple[float | None, ...]:
    """Of one run, or of all that the branch has done itself."""
    return tuple(spent.cost for spent in branch.own(Spent).values() if run in (None, spent.run))
