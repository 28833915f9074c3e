"""Checks each provider's command and headers, and the default model with one short request."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import anyio
import httpx

from adapters.cli.settings.loading import Setup
from adapters.cli.wiring import catalog_of
from adapters.findings import Finding
from bot.agent.events import Error, Retry
from bot.agent.messages import AssistantMessage, UserMessage
from bot.agent.signal import CancelSignal
from bot.chat.platform import Unreachable
from bot.problem import Problem
from bot.providers.access import KeyCommandFailed
from bot.providers.catalog import Catalog, Model

_SECONDS = 90  # a local server may have to load the model first


async def check_model(setup: Setup, *, personal: bool) -> AsyncGenerator[Finding, None]:
    """`personal` is for a set-up with no chat platform, where a subscription may be used."""
    async with httpx.AsyncClient() as client:
        catalog = catalog_of(setup, client, personal=personal)
        for name, table in setup.settings.providers.items():
            is_default = name == catalog.default.partition("/")[0]
            if fault := await _access_fault(catalog, name):
                if is_default:
                    raise Problem(fault)
                yield Finding("warning", fault)
            elif table.api_key_command:
                yield Finding("ok", f"`providers.{name}.api_key_command` prints a token.")
        model = catalog.find(catalog.default, thinking=setup.settings.thinking)
        await _greet(model)
    if model.is_fake:
        text = f"{model.name} is no real model. Set a vendor's key, or run `forkbot init`."
        yield Finding("warning", text)
    else:
        yield Finding("ok", f"{model.name} answers.")


async def _access_fault(catalog: Catalog, provider: str) -> str | None:
    try:
        await catalog.check_access(provider)
    except KeyCommandFailed as failure:
        return failure.for_operator
    except Problem as problem:
        return str(problem)
    return None


async def _greet(model: Model) -> None:
    """Raises `Unreachable` for what may pass, without waiting for the retries."""
    response = model.provider.stream_response(
        model=model.vendor_name,
        system="This is a test of the connection.",
        messages=[UserMessage(content="Answer with the word OK.")],
        tools=(),
        signal=CancelSignal(),
    )
    reason = "it gave no answer"
    with anyio.move_on_after(_SECONDS):
        async with aclosing(response):
            async for event in response:
                match event:
                    case AssistantMessage() if event.stop_reason != "error":
                        return
                    case Error():
                        raise (Unreachable if event.recoverable else Problem)(event.message)
                    case Retry() if event.delay_seconds:  # with no delay, it is asked another way
                        reason = event.message
                        break
    raise Unreachable(
        f"{model.name} failed: {reason}. Try again, or check that {model.base_url} can be reached."
    )
