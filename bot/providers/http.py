"""A provider for any wire format: it asks until it has a reply, or a reason to give up."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from secrets import token_hex

import anyio
import httpx

from bot.agent.events import Error, MessageDelta, Retry
from bot.agent.messages import AssistantMessage, Message, Part, Text, Thinking, ToolCall, Usage
from bot.agent.provider import AFTER_A_REFUSAL, ProviderStream, ServerLimit
from bot.agent.signal import CancelSignal
from bot.agent.tools import Tool
from bot.problem import Problem
from bot.providers.access import Access, Credential, key_header
from bot.providers.concessions import Concessions, Offer
from bot.providers.exchange import exchange
from bot.providers.failures import RequestFailed
from bot.providers.history import sendable
from bot.providers.readers.reader import Reader, is_storable
from bot.providers.recipient import Recipient
from bot.providers.remedies import last_word
from bot.providers.retries import Retries
from bot.providers.settings import ModelSettings, ProviderSettings
from bot.providers.thinking import ThinkingLevel
from bot.providers.truncation import (
    OLLAMA_FINGERPRINT,
    find_truncation,
    likely_tokens,
    ollama_window,
)
from bot.providers.wire import CacheTtl, Request, Wire

log = logging.getLogger(__name__)

_TIMEOUT = httpx.Timeout(None, connect=10)  # `exchange` times the rest


@dataclass(frozen=True)
class Learned:
    """What earlier requests have shown."""

    concessions: dict[tuple[str, str, str], Concessions] = field(default_factory=dict)
    """What has worked, by provider, model and cache key."""
    answered: set[str] = field(default_factory=set)
    """The providers that have sent a reply, so their addresses are right."""


@dataclass(frozen=True)
class HttpProvider:
    name: str
    wire: Wire
    table: ProviderSettings
    headers: Mapping[str, str] = field(repr=False)
    """The operator's. They take the place of any others of the same name."""
    secrets: Sequence[str] = field(repr=False)
    """Those in `headers`."""
    client: httpx.AsyncClient
    access: Access
    vendor: str
    settings: ModelSettings
    thinking: ThinkingLevel
    cache_key: str
    learned: Learned = field(repr=False)
    first_wait_seconds: float = 0.5
    """Doubles with each retry, unless the server says how long to wait."""
    max_wait_seconds: float = 600
    """Of all the waits for one reply."""

    @property
    def base_url(self) -> str:
        return str(self.table.base_url)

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
            cache_ttl=self._cache_ttl(model, tools),
            max_output_tokens=self.settings.max_output_tokens,
            window=self.settings.window,
            vendor=self.vendor,
        )
        return signal.guard(self._retrying(wanted))

    async def ask_window(self, model: str) -> int | None:
        """Return the window with which the server, which must be Ollama, runs the model."""
        headers = self._headers(Request(model, "", ()), await self.access.read())
        return await ollama_window(self.client, self.base_url, headers, model)

    def _cache_ttl(self, model: str, tools: Sequence[Tool]) -> CacheTtl | None:
        """Only Claude caches on request. A title or a summary, with no tools, is asked for once."""
        is_claude = self.wire.API == "anthropic" or (
            self.vendor == "openrouter" and "anthropic/" in model
        )
        return self.table.cache_ttl if is_claude and tools else None

    async def _retrying(self, wanted: Request) -> ProviderStream:
        model = wanted.model
        topic = (self.name, model, self.cache_key)
        conceded = self.learned.concessions.get(topic, Concessions())
        has_answered = self.name in self.learned.answered
        retries = Retries(self.first_wait_seconds, self.max_wait_seconds, has_answered)
        is_renewed = False
        for attempt in count(1):
            request = self._fitted(wanted, conceded)
            try:
                credential = await self.access.read()
                async with aclosing(self._attempt(request, credential)) as stream:
                    async for event in stream:
                        if isinstance(event, AssistantMessage) and event.stop_reason != "error":
                            self._learn(topic, conceded)
                        yield event
                return
            except Problem as problem:
                yield Error(message=str(problem), recoverable=False)
                return
            except RequestFailed as error:
                failure = error
            if failure.budget and failure.budget.is_too_small_for(
                likely_tokens(request), has_refilled=retries.has_waited_a_minute
            ):
                failure.cause = "overflow"
            message, wait, left = failure.describe(), 0.0, 1
            was_renewed, is_renewed = is_renewed, False
            is_refused = failure.cause == "key" or failure.status == 401  # a gateway's page too
            if is_refused and self.access.discard(credential) and not was_renewed:
                message, is_renewed = f"{message}. Asking again with a new token", True
            elif offer := self._concession(failure, wanted, conceded):
                how, conceded = offer
                message = f"{message}. Asking again {how}"
                log.warning("%s/%s: %s.", self.name, model, message)
            elif (backoff := retries.wait_after(failure)) is not None:
                wait, left = backoff, retries.attempts_left()
            else:
                yield await self._last_word(failure, model)
                return
            yield Retry(
                attempt=attempt + 1,
                max_attempts=attempt + left,
                delay_seconds=wait,
                message=message,
            )
            await anyio.sleep(wait)

    def _learn(self, topic: tuple[str, str, str], conceded: Concessions) -> None:
        self.learned.answered.add(self.name)
        if (lasting := replace(conceded, output_room=None)) != Concessions():
            self.learned.concessions[topic] = lasting

    async def _last_word(self, failure: RequestFailed, model: str) -> Error:
        error = last_word(failure, self.name, model, self.access)
        if isinstance(error, ServerLimit) and not failure.budget:  # so it is Ollama's
            return error.model_copy(update={"window": await self.ask_window(model)})
        return error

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
        brief = wanted.cache_ttl and "the one-hour cache" in conceded.extras
        return replace(
            wanted,
            cache_ttl="5m" if brief else wanted.cache_ttl,
            max_output_tokens=conceded.max_output(wanted.max_output_tokens),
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

    def _headers(self, request: Request, credential: Credential) -> dict[str, str]:
        own = key_header(self.table, credential.secret)
        usual = self.wire.headers(request, "" if own else credential.secret)
        return {**usual, **(own or {}), **credential.headers, **self.headers}

    async def _attempt(self, request: Request, credential: Credential) -> ProviderStream:
        post = self.client.build_request(
            "POST",
            f"{self.base_url.rstrip('/')}/{self.wire.path(request.model)}",
            headers=self._headers(request, credential),
            json=self.wire.body(request),
            timeout=_TIMEOUT,
        )
        reader, streamed, began = self.wire.reader(), [], anyio.current_time()
        try:
            with _reading():
                deltas = exchange(self.client, post, reader, self.table.timeout_seconds)
                async with aclosing(deltas):
                    async for delta in deltas:
                        if isinstance(delta, MessageDelta):
                            streamed.append(delta.delta)
                        yield delta
                content = tuple(map(self._stamped, reader.parts()))
        except RequestFailed as failure:
            failure.hide([credential.secret, *self.secrets])
            failure.note_duration(anyio.current_time() - began)
            if failure.accepted or reader.progress or reader.usage:  # the vendor may bill it
                yield AssistantMessage(
                    content=(Text(text="".join(streamed)),) if streamed else (),
                    stop_reason="error",
                    usage=_usage(request, reader),
                    reported_cost=reader.cost,
                )
            raise
        reply = AssistantMessage(
            content=content,
            stop_reason=reader.stop_reason(),
            usage=_usage(request, reader),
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

    async def _truncation(self, request: Request, reader: Reader) -> ServerLimit | None:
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


@contextmanager
def _reading() -> Iterator[None]:
    """Turn what a reader raises for a malformed reply into a failure that is tried again."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RequestFailed("its reply could not be read", "broken", accepted=True) from error


def _usage(request: Request, reader: Reader) -> Usage | None:
    """Return the usage. Writes to the cache last as long as was asked, unless it says otherwise."""
    if reader.usage is None or request.cache_ttl != "1h":
        return reader.usage
    for_an_hour = max(0, reader.usage.cache_write_tokens - reader.five_minute_writes)
    return reader.usage.model_copy(update={"cache_write_1h_tokens": for_an_hour})
