"""A provider for any wire format: it asks until it has a reply, or a reason to give up."""

import logging
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import count
from secrets import token_hex

import anyio
import httpx

from bot.agent.events import Error, MessageDelta, Retry
from bot.agent.messages import AssistantMessage, Message, Part, Text, Thinking, ToolCall
from bot.agent.provider import AFTER_A_REFUSAL, ProviderStream, Truncated
from bot.agent.signal import CancelSignal
from bot.agent.tools import Tool
from bot.problem import Problem
from bot.providers.access import Access
from bot.providers.concessions import Concessions, Offer
from bot.providers.exchange import exchange
from bot.providers.failures import RequestFailed
from bot.providers.history import sendable
from bot.providers.readers.reader import Reader, is_storable
from bot.providers.recipient import Recipient
from bot.providers.remedies import last_word
from bot.providers.settings import ModelSettings
from bot.providers.thinking import ThinkingLevel
from bot.providers.truncation import OLLAMA_FINGERPRINT, find_truncation, ollama_window
from bot.providers.wire import Request, Wire, bearer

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
        wanted = Request(
            model=model,
            system=system,
            messages=messages,
            tools=tools,
            thinking=self.thinking,
            cache_key=self.cache_key,
            max_output_tokens=self.settings.max_output_tokens,
            vendor=self.vendor,
        )
        return signal.guard(self._retrying(wanted))

    async def ask_window(self, model: str) -> int | None:
        """Return the window with which the server, which must be Ollama, runs the model."""
        headers = bearer(self.access.read().secret)
        return await ollama_window(self.client, self.base_url, headers, model)

    async def _retrying(self, wanted: Request) -> ProviderStream:
        model = wanted.model
        topic = (self.name, model, self.cache_key)
        conceded = self.learned.get(topic, Concessions())
        limit = MAX_ATTEMPTS
        for attempt in count(1):
            request = self._fitted(wanted, conceded)
            try:
                async with aclosing(self._attempt(request)) as stream:
                    async for event in stream:
                        whole = isinstance(event, AssistantMessage) and event.stop_reason != "error"
                        if whole and conceded != Concessions():
                            self.learned[topic] = conceded
                        yield event
                return
            except Problem as problem:
                yield Error(message=str(problem), recoverable=False)
                return
            except RequestFailed as error:
                failure = error
            message, wait = failure.describe(), self._wait(failure, left=limit - attempt)
            if offer := self._concession(failure, wanted, conceded):
                how, conceded = offer
                limit += 1  # a concession uses up no attempt
                message, wait = f"{message}. Asking again {how}", 0
                log.warning("%s/%s: %s.", self.name, model, message)
            if wait is None:
                yield last_word(failure, self.name, model, self.access)
                return
            yield Retry(
                attempt=attempt + 1, max_attempts=limit, delay_seconds=wait, message=message
            )
            await anyio.sleep(wait)

    def _fitted(self, wanted: Request, conceded: Concessions) -> Request:
        """With only what this model can read, and without what it has refused."""
        recipient = Recipient(
            provider=self.name,
            api=self.wire.API,
            model=wanted.model,
            rules=self.wire.rules(wanted.model),
            images=self.settings.images is not False,
            withheld=conceded.withheld,
            takes_thinking=conceded.takes_thinking,
        )
        return replace(
            wanted,
            messages=sendable(wanted.messages, recipient),
            thinking=conceded.level(self.thinking),
            unwanted=conceded.extras,
        )

    def _concession(
        self, failure: RequestFailed, wanted: Request, conceded: Concessions
    ) -> Offer | None:
        """The likeliest that would change the request."""
        for how, further in conceded.further(failure, self.thinking, wanted.messages):
            refused, other = (self._fitted(wanted, each) for each in (conceded, further))
            if self.wire.body(other) != self.wire.body(refused):
                return how, further
        return None

    async def _attempt(self, request: Request) -> ProviderStream:
        credential = self.access.read()
        post = self.client.build_request(
            "POST",
            f"{self.base_url.rstrip('/')}/{self.wire.path(request.model)}",
            headers=self.wire.headers(request, credential.secret) | credential.headers,
            json=self.wire.body(request),
            timeout=_TIMEOUT,
        )
        reader, streamed = self.wire.reader(), []
        try:
            async with aclosing(exchange(self.client, post, reader, self.stall_seconds)) as deltas:
                async for delta in deltas:
                    if isinstance(delta, MessageDelta):
                        streamed.append(delta.delta)
                    yield delta
            content = tuple(map(self._stamped, reader.parts()))
        except RequestFailed as failure:
            failure.hide(credential.secret)
            if reader.progress:  # the model had begun, so the vendor may bill the attempt
                said = (Text(text="".join(streamed)),) if streamed else ()
                yield AssistantMessage(content=said, stop_reason="error")
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise RequestFailed("its reply could not be read", "unreachable") from error
        reply = AssistantMessage(
            content=content,
            stop_reason=reader.stop_reason(),
            usage=reader.usage,
            api=self.wire.API,
            model=request.model,
            reported_cost=reader.cost,
        )
        if truncated := await self._truncation(request, reader):
            yield reply.model_copy(update={"content": (), "stop_reason": "error"})
            yield truncated
            return
        yield reply
        if reader.stop_reason() == "refusal" and reader.explanation:
            why = " ".join(reader.explanation.split()).rstrip(".")
            yield Error(
                message=f"The model refused this ({why}). {AFTER_A_REFUSAL}", recoverable=True
            )

    async def _truncation(self, request: Request, reader: Reader) -> Truncated | None:
        if reader.usage is None:
            return None
        is_ollama = self.vendor == "ollama" or reader.fingerprint == OLLAMA_FINGERPRINT
        window = await self.ask_window(request.model) if is_ollama else None
        return find_truncation(
            request, reader.usage, provider=self.name, is_ollama=is_ollama, window=window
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
