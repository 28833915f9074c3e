"""A provider for any wire format: it asks until it has a reply, or a reason to give up."""

import logging
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import count
from secrets import token_hex

import anyio
import httpx

from bot.agent.events import Error, Retry
from bot.agent.messages import AssistantMessage, Message, Part, Thinking, ToolCall
from bot.agent.provider import AFTER_A_REFUSAL, Overflow, ProviderStream
from bot.agent.signal import CancelSignal
from bot.agent.tools import Tool
from bot.problem import Problem
from bot.providers.access import Access
from bot.providers.concessions import Concessions
from bot.providers.exchange import exchange
from bot.providers.failures import RequestFailed
from bot.providers.history import sendable
from bot.providers.readers.reader import is_storable
from bot.providers.recipient import Recipient
from bot.providers.settings import ModelSettings
from bot.providers.thinking import ThinkingLevel
from bot.providers.wire import Request, Wire

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
_TIMEOUT = httpx.Timeout(300, connect=10)  # a model may think in silence for minutes

Learned = dict[tuple[str, str, str], Concessions]
"""What has worked, by provider, model and cache key."""


@dataclass(frozen=True)
class HttpProvider:
    name: str
    wire: Wire
    base_url: str
    client: httpx.AsyncClient
    access: Access
    vendor: str
    settings: ModelSettings
    thinking: ThinkingLevel
    cache_key: str
    learned: Learned = field(repr=False)
    first_wait_seconds: float = 0.5
    """Doubles with each retry, unless the server says how long to wait."""
    max_wait_seconds: float = 300
    stall_seconds: float = 600
    """A vendor may send nothing but pings while the model writes one long argument."""

    def stream_response(
        self,
        *,
        model: str,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        signal: CancelSignal,
    ) -> ProviderStream:
        return signal.guard(self._retrying(model, system, messages, tools))

    async def _retrying(
        self, model: str, system: str, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> ProviderStream:
        def prepare(conceded: Concessions) -> Request:
            rules, images = self.wire.rules(model), self.settings.images is not False
            withheld, thinking = conceded.withheld, conceded.takes_thinking
            to = Recipient(self.name, self.wire.API, model, rules, images, withheld, thinking)
            return Request(
                model=model,
                system=system,
                messages=sendable(messages, to),
                tools=tools,
                thinking=conceded.level(self.thinking),
                cache_key=self.cache_key,
                max_output_tokens=self.settings.max_output_tokens,
                vendor=self.vendor,
                unwanted=conceded.extras,
            )

        topic = (self.name, model, self.cache_key)
        conceded = self.learned.get(topic, Concessions())
        limit = MAX_ATTEMPTS
        for attempt in count(1):
            request = prepare(conceded)
            try:
                async with aclosing(self._attempt(request)) as stream:
                    async for event in stream:
                        if isinstance(event, AssistantMessage) and conceded != Concessions():
                            self.learned[topic] = conceded
                        yield event
                return
            except Problem as problem:
                yield Error(message=str(problem), recoverable=False)
                return
            except RequestFailed as error:
                failure = error
            message, wait = failure.describe(), self._wait(failure, left=limit - attempt)
            for how, further in conceded.further(failure, self.thinking, messages):
                if self.wire.body(prepare(further)) != self.wire.body(request):
                    conceded, limit = further, limit + 1  # a concession uses up no attempt
                    message, wait = f"{message}. Asking again {how}", 0
                    log.warning("%s/%s: %s.", self.name, model, message)
                    break
            if wait is None:
                yield self._give_up(model, failure)
                return
            yield Retry(
                attempt=attempt + 1, max_attempts=limit, delay_seconds=wait, message=message
            )
            await anyio.sleep(wait)

    async def _attempt(self, request: Request) -> ProviderStream:
        credential = self.access.read()
        post = self.client.build_request(
            "POST",
            f"{self.base_url.rstrip('/')}/{self.wire.path(request.model)}",
            headers=self.wire.headers(request, credential.secret) | credential.headers,
            json=self.wire.body(request),
            timeout=_TIMEOUT,
        )
        reader = self.wire.reader()
        try:
            async with aclosing(exchange(self.client, post, reader, self.stall_seconds)) as deltas:
                async for delta in deltas:
                    yield delta
            content = tuple(map(self._stamped, reader.parts()))
        except RequestFailed as failure:
            failure.hide(credential.secret)
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise RequestFailed("its reply could not be read", "unreachable") from error
        yield AssistantMessage(
            content=content,
            stop_reason=reader.stop_reason(),
            usage=reader.usage,
            api=self.wire.API,
            model=request.model,
        )
        if reader.stop_reason() == "refusal" and reader.explanation:
            why = " ".join(reader.explanation.split()).rstrip(".")
            yield Error(
                message=f"The model refused this ({why}). {AFTER_A_REFUSAL}", recoverable=True
            )

    def _stamped(self, part: Part) -> Part:
        match part:
            case Thinking() if not is_storable(part.opaque):
                raise ValueError("the thinking could not be sent back")
            case ToolCall() if not is_storable(part.arguments):
                return self._stamped(part.model_copy(update={"arguments": None}))
            case Thinking():
                return part.model_copy(update={"opaque": part.opaque | {"provider": self.name}})
            case ToolCall(id=""):  # frontends tell calls apart by their ids
                return part.model_copy(update={"id": token_hex(5)[:9]})
        return part

    def _wait(self, failure: RequestFailed, left: int) -> float | None:
        """None means that there is no point in another attempt."""
        if not failure.retryable or not left:
            return None
        backoff = self.first_wait_seconds * 2.0 ** (MAX_ATTEMPTS - left - 1)
        wait = backoff if failure.retry_after is None else failure.retry_after
        return wait if wait <= self.max_wait_seconds else None

    def _give_up(self, model: str, failure: RequestFailed) -> Error:
        message = f"{self.name}/{model} failed: {failure.describe()}. {self._remedy(failure)}"
        kind = Overflow if failure.cause == "overflow" else Error
        return kind(message=message.rstrip(), recoverable=failure.retryable)

    def _remedy(self, failure: RequestFailed) -> str:
        base_url = f"`providers.{self.name}.base_url`"
        match failure.cause:
            case "passing" if failure.retry_after and failure.retry_after >= 120:
                return f"Ask again in {failure.retry_after / 60:.0f} minutes."
            case "passing":
                return "Ask again in a moment."
            case "unreachable":
                return f"Ask again in a moment, or check the network and {base_url}."
            case "blocked":
                return f"Check {base_url}, and any proxy or firewall on the way."
            case "key":
                return self.access.remedy
            case "credit":
                return "Check the account's credit and spending limit, or switch with `!model`."
            case "model":
                return f"Check the model's name and {base_url}, or switch with `!model`."
            case "overflow":  # only the caller knows what could be shortened
                return ""
            case "request":
                return "If that goes on, fork an earlier answer, or switch with `!model`."
