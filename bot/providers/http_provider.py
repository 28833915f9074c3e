"""The provider for every wire format. It asks until it has a reply, or a reason to give up."""

import logging
import random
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
from bot.providers.auth import Auth, Credential, key_header
from bot.providers.errors import Cause, RequestFailed, final_error
from bot.providers.fallbacks import Candidate, Fallbacks
from bot.providers.history import sendable
from bot.providers.http import send_request
from bot.providers.settings import ModelSettings, ProviderSettings
from bot.providers.thinking import ThinkingLevel
from bot.providers.truncation import OLLAMA_FINGERPRINT, fetch_ollama_window, find_truncation
from bot.providers.wire import (
    CacheTtl,
    ModelCapabilities,
    ModelRequest,
    Reader,
    Wire,
    estimate_input_tokens,
    is_storable,
)

log = logging.getLogger(__name__)

_TIMEOUT = httpx.Timeout(None, connect=10)  # `send_request` has its own deadlines for the rest
_MANY_ATTEMPTS = 16  # about eight minutes, which outlasts most overloads
_FEW_ATTEMPTS = 5  # about seven seconds
_MAX_BACKOFF_FACTOR = 120  # times the first wait, which makes a minute


@dataclass(frozen=True)
class RequestMemory:
    """What earlier requests have shown. All the providers of one catalog share it."""

    fallbacks: dict[tuple[str, str, str], Fallbacks] = field(default_factory=dict)
    """The fallbacks that have worked, by provider, model and cache key."""
    answered: set[str] = field(default_factory=set)
    """The providers that have sent a reply, so their addresses are right."""


@dataclass(frozen=True)
class HttpProvider:
    """Streams a model's replies from a server that speaks the format `wire`."""

    name: str
    """The provider's name in the settings."""
    wire: Wire
    table: ProviderSettings
    headers: Mapping[str, str] = field(repr=False)
    """The operator's headers, which replace any others of the same name."""
    secrets: Sequence[str] = field(repr=False)
    """The secrets in `headers`, to be masked in error messages."""
    client: httpx.AsyncClient
    auth: Auth
    vendor: str
    """Whose dialect of the format the server speaks."""
    settings: ModelSettings
    thinking: ThinkingLevel
    cache_key: str
    memory: RequestMemory = field(repr=False)
    first_wait_seconds: float = 0.5
    """The wait before the first retry. It then doubles, unless the server names a wait."""
    max_wait_seconds: float = 600
    """The limit on the sum of all waits for one reply."""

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
        wanted = ModelRequest(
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
        return signal.guard(self._stream_with_retries(wanted))

    async def fetch_window(self, model: str) -> int | None:
        """Return the window with which the server, which must be Ollama, runs the model."""
        headers = self._headers(ModelRequest(model, "", ()), await self.auth.read())
        return await fetch_ollama_window(self.client, self.base_url, headers, model)

    def _cache_ttl(self, model: str, tools: Sequence[Tool]) -> CacheTtl | None:
        """Return how long the server should cache the request, or None if it is not asked to.

        Only Claude caches on request. A request with no tools is for a title or a summary, and is
        never repeated.
        """
        is_claude = self.wire.API == "anthropic" or (
            self.vendor == "openrouter" and "anthropic/" in model
        )
        return self.table.cache_ttl if is_claude and tools else None

    async def _stream_with_retries(self, wanted: ModelRequest) -> ProviderStream:
        """Make attempts until one succeeds, and yield the events of each.

        After a failure it tries a new token, or else a fallback, or else the same request after a
        wait. If none of those applies, it yields an error.
        """
        model = wanted.model
        memory_key = (self.name, model, self.cache_key)
        fallbacks = self.memory.fallbacks.get(memory_key, Fallbacks())
        has_answered = self.name in self.memory.answered
        retries = RetryPolicy(self.first_wait_seconds, self.max_wait_seconds, has_answered)
        is_renewed = False
        for attempt in count(1):
            request = self._fit_to_model(wanted, fallbacks)
            try:
                credential = await self.auth.read()
                async with aclosing(self._attempt(request, credential)) as stream:
                    async for event in stream:
                        if isinstance(event, AssistantMessage) and event.stop_reason != "error":
                            self._remember(memory_key, fallbacks)
                        yield event
                return
            except Problem as problem:
                yield Error(message=str(problem), recoverable=False)
                return
            except RequestFailed as error:
                failure = error
            if failure.token_limit and failure.token_limit.is_too_small_for(
                estimate_input_tokens(request), has_refilled=retries.has_waited_a_minute
            ):
                failure.cause = "overflow"
            message = failure.describe()
            wait, attempts_left = 0.0, 1
            was_renewed, is_renewed = is_renewed, False
            is_refused = failure.cause == "key" or failure.status == 401  # a gateway's 401 page too
            if is_refused and self.auth.discard(credential) and not was_renewed:
                message, is_renewed = f"{message}. Asking again with a new token", True
            elif candidate := self._next_fallback(failure, wanted, fallbacks):
                description, fallbacks = candidate
                message = f"{message}. Asking again {description}"
                log.warning("%s/%s: %s.", self.name, model, message)
            elif (backoff := retries.wait_after(failure)) is not None:
                wait, attempts_left = backoff, retries.attempts_left()
            else:
                yield await self._final_error(failure, model)
                return
            yield Retry(
                attempt=attempt + 1,
                max_attempts=attempt + attempts_left,
                delay_seconds=wait,
                message=message,
            )
            await anyio.sleep(wait)

    def _remember(self, memory_key: tuple[str, str, str], fallbacks: Fallbacks) -> None:
        """Record that the server has answered, and the fallbacks that later requests need too."""
        self.memory.answered.add(self.name)
        if (lasting := replace(fallbacks, output_room=None)) != Fallbacks():
            self.memory.fallbacks[memory_key] = lasting

    async def _final_error(self, failure: RequestFailed, model: str) -> Error:
        error = final_error(failure, self.name, model, self.auth)
        if isinstance(error, ServerLimit) and not failure.token_limit:  # so it is Ollama's window
            return error.model_copy(update={"window": await self.fetch_window(model)})
        return error

    def _fit_to_model(self, wanted: ModelRequest, fallbacks: Fallbacks) -> ModelRequest:
        """Return the request with only what the model can read, and without what it has refused."""
        capabilities = ModelCapabilities(
            provider=self.name,
            api=self.wire.API,
            model=wanted.model,
            rules=self.wire.rules(wanted.model),
            images=self.settings.images is not False,
            withheld=fallbacks.withheld,
            accepts_thinking=fallbacks.accepts_thinking,
        )
        hour_refused = wanted.cache_ttl and "the one-hour cache" in fallbacks.refused_features
        return replace(
            wanted,
            cache_ttl="5m" if hour_refused else wanted.cache_ttl,
            max_output_tokens=fallbacks.max_output(wanted.max_output_tokens),
            messages=sendable(wanted.messages, capabilities),
            thinking=fallbacks.level(self.thinking),
            refused_features=fallbacks.refused_features,
        )

    def _next_fallback(
        self, failure: RequestFailed, wanted: ModelRequest, fallbacks: Fallbacks
    ) -> Candidate | None:
        """Return the likeliest fallback that really changes the request's body, if any does."""
        for description, candidate in fallbacks.candidates(failure, self.thinking, wanted.messages):
            refused, other = (self._fit_to_model(wanted, each) for each in (fallbacks, candidate))
            if self.wire.body(other) != self.wire.body(refused):
                return description, candidate
        return None

    def _headers(self, request: ModelRequest, credential: Credential) -> dict[str, str]:
        """Return the format's headers and the credential's, with the operator's laid over them."""
        own = key_header(self.table, credential.secret)
        usual = self.wire.headers(request, "" if own else credential.secret)
        return {**usual, **(own or {}), **credential.headers, **self.headers}

    async def _attempt(self, request: ModelRequest, credential: Credential) -> ProviderStream:
        """Send the request once, and yield its deltas and its reply, or raise `RequestFailed`."""
        post = self.client.build_request(
            "POST",
            f"{self.base_url.rstrip('/')}/{self.wire.path(request.model)}",
            headers=self._headers(request, credential),
            json=self.wire.body(request),
            timeout=_TIMEOUT,
        )
        reader = self.wire.reader()
        streamed: list[str] = []
        began = anyio.current_time()
        try:
            with _retry_if_malformed():
                deltas = send_request(self.client, post, reader, self.table.timeout_seconds)
                async with aclosing(deltas):
                    async for delta in deltas:
                        if isinstance(delta, MessageDelta):
                            streamed.append(delta.delta)
                        yield delta
                content = tuple(map(self._prepare_for_storage, reader.parts()))
        except RequestFailed as failure:
            failure.mask_secrets([credential.secret, *self.secrets])
            failure.reclassify_if_cut_off(anyio.current_time() - began)
            if failure.accepted or reader.progress or reader.usage:  # the vendor may bill it
                yield AssistantMessage(
                    content=(Text(text="".join(streamed)),) if streamed else (),
                    stop_reason="error",
                    usage=_usage_with_cache_ttl(request, reader),
                    reported_cost=reader.cost,
                )
            raise
        reply = AssistantMessage(
            content=content,
            stop_reason=reader.stop_reason(),
            usage=_usage_with_cache_ttl(request, reader),
            api=self.wire.API,
            model=request.model,
            reported_cost=reader.cost,
        )
        if truncated := await self._find_truncation(request, reader):
            yield reply.model_copy(update={"content": (), "stop_reason": "error"})
            yield truncated
            return
        yield reply
        if reader.stop_reason() == "refusal" and reader.refusal_explanation:
            why = " ".join(reader.refusal_explanation.split()).rstrip(".")
            yield Error(
                message=f"The model refused this ({why}). {AFTER_A_REFUSAL}", recoverable=True
            )

    async def _find_truncation(self, request: ModelRequest, reader: Reader) -> ServerLimit | None:
        if reader.usage is None:
            return None
        is_ollama = self.vendor == "ollama" or reader.fingerprint == OLLAMA_FINGERPRINT
        window = await self.fetch_window(request.model) if is_ollama else None
        return find_truncation(
            request, reader.usage, provider=self.name, is_ollama=is_ollama, window=window
        )

    def _prepare_for_storage(self, part: Part) -> Part:
        """Make a part storable, mark thinking with this provider, and give a call an id."""
        match part:
            case Thinking() if not is_storable(part.opaque):
                raise ValueError("the thinking could not be sent back")
            case ToolCall() if not is_storable(part.arguments):
                return self._prepare_for_storage(part.model_copy(update={"arguments": None}))
            case Thinking():
                return part.model_copy(update={"opaque": part.opaque | {"provider": self.name}})
            case ToolCall(id=""):  # frontends tell calls apart by their ids
                return part.model_copy(update={"id": token_hex(5)[:9]})
        return part


@contextmanager
def _retry_if_malformed() -> Iterator[None]:
    """Turn what a reader raises for a malformed reply into a failure that is tried again."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RequestFailed("its reply could not be read", "broken", accepted=True) from error


def _usage_with_cache_ttl(request: ModelRequest, reader: Reader) -> Usage | None:
    """Return the reader's usage, with the count of tokens that were cached for an hour.

    Writes to the cache last as long as was asked, unless the server says otherwise.
    """
    if reader.usage is None or request.cache_ttl != "1h":
        return reader.usage
    for_an_hour = max(0, reader.usage.cache_write_tokens - reader.five_minute_writes)
    return reader.usage.model_copy(update={"cache_write_1h_tokens": for_an_hour})


@dataclass
class RetryPolicy:
    """Decides whether one request is tried again, and after how long."""

    first_wait_seconds: float
    max_wait_seconds: float
    """The limit on the sum of all waits."""
    has_answered: bool
    """Whether the server has ever answered. If not, its address may be mistyped."""
    _causes: list[Cause] = field(default_factory=list)
    _waited: float = 0

    def wait_after(self, failure: RequestFailed) -> float | None:
        """Count a failure, and return the seconds until the next attempt, or None to give up."""
        self._causes.append(failure.cause)
        if self.attempts_left() <= 0:
            return None
        failures = len(self._causes)
        backoff = self.first_wait_seconds * min(2 ** (failures - 1), _MAX_BACKOFF_FACTOR)
        wait: float = backoff * random.uniform(0.75, 1)  # threads that failed together drift apart
        if (asked := failure.retry_after) is not None:
            # A server that always names a short wait would use up the attempts in seconds.
            wait = asked if failures < _FEW_ATTEMPTS else max(asked, wait)
        self._waited += wait
        return wait if self._waited <= self.max_wait_seconds else None

    @property
    def has_waited_a_minute(self) -> bool:
        return self._waited >= self.first_wait_seconds * _MAX_BACKOFF_FACTOR

    def attempts_left(self) -> int:
        """Return how many attempts may follow, if they all fail like the latest."""
        cause = self._causes[-1]
        limits: dict[Cause, int] = {
            "transient": _MANY_ATTEMPTS,
            "unreachable": _MANY_ATTEMPTS if self.has_answered else _FEW_ATTEMPTS,
            "broken": _FEW_ATTEMPTS,  # each of these is paid for
            "stalled": 2,
        }
        of_this_cause = limits.get(cause, 0) - self._causes.count(cause)
        return min(of_this_cause, _MANY_ATTEMPTS - len(self._causes))
