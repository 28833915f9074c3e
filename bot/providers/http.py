"""Server-sent events, as model servers really send them.

One request and its stream, for every wire format.

Whether a failed request is tried again, and after how long.

A provider for any wire format: it asks until it has a reply, or a reason to give up.
"""

import logging
import random
from codecs import BOM_UTF8
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from secrets import token_hex

import anyio
import httpx
from pydantic_core import from_json

from bot.agent.events import Error, MessageDelta, Retry
from bot.agent.messages import AssistantMessage, Message, Part, Text, Thinking, ToolCall, Usage
from bot.agent.provider import AFTER_A_REFUSAL, ProviderStream, ServerLimit
from bot.agent.signal import CancelSignal
from bot.agent.tools import Tool
from bot.problem import Problem
from bot.providers import errors as failures
from bot.providers.auth import Auth, Credential, key_header
from bot.providers.errors import Cause, RequestFailed, final_error
from bot.providers.fallbacks import Fallbacks, Offer
from bot.providers.history import sendable
from bot.providers.settings import ModelSettings, ProviderSettings
from bot.providers.thinking import ThinkingLevel
from bot.providers.truncation import (
    OLLAMA_FINGERPRINT,
    find_truncation,
    likely_tokens,
    ollama_window,
)
from bot.providers.wire import (
    CacheTtl,
    Delta,
    ModelCapabilities,
    Reader,
    Request,
    Wire,
    is_storable,
)

_MOST_BYTES = 32 << 20  # a last event may repeat the whole reply


async def read_events(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    """Yield each event's data, or raise `ValueError` for one that is too big to hold.

    Event names are dropped: every format repeats them in the data.
    """
    data = bytearray()
    bare = bytearray()  # Gemini and some gateways fail with plain JSON, outside any event
    async for line in _read_lines(chunks):
        field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
        if field == b"data":
            data += value.removeprefix(b" ") + b"\n"
        elif field == b"error":  # llama.cpp's own way to fail in mid-stream
            yield b'{"error":%b}' % value
        elif not line:
            if data.strip(b"\n"):
                yield bytes(data[:-1])
            data.clear()
        elif bare or line.startswith(b"{"):
            bare += line + b"\n"
        _check_size(len(data) + len(bare))
    for rest in (data, bare):
        if rest.strip(b"\n"):
            yield bytes(rest[:-1])


async def _read_lines(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    # Split as bytes. Text also splits at U+2028 and U+0085, which JSON strings may hold.
    begun = bytearray()
    after_cr = False
    async for chunk in chunks:
        for piece in chunk.splitlines(keepends=True):
            if not (after_cr and piece == b"\n"):  # the second half of a CRLF that was cut
                begun += piece.rstrip(b"\r\n")
                _check_size(len(begun))
                if piece.endswith((b"\r", b"\n")):
                    yield bytes(begun)
                    begun.clear()
            after_cr = piece.endswith(b"\r")
    yield bytes(begun)


def _check_size(size: int) -> None:
    if size > _MOST_BYTES:
        raise ValueError("an event of the stream has no end")


_AFTER_STOP_SECONDS = 30  # usage or an error may still follow a stop reason
_AFTER_END_SECONDS = 0.25  # a body that is read to its end leaves the connection fit for reuse
_ERROR_BYTES = 2**20
_ONLY_PINGS_SECONDS = 7200  # longer than the longest output takes, so the model is gone
_DROPPED = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)


async def exchange(
    client: httpx.AsyncClient, request: httpx.Request, reader: Reader, stall_seconds: float
) -> AsyncGenerator[Delta, None]:
    """Feed the response to `reader` until it holds a whole reply, or raise `RequestFailed`."""
    response: httpx.Response | None = None
    try:
        with anyio.fail_after(stall_seconds):
            response = await client.send(request, stream=True)
        async with aclosing(response):
            if not response.is_success:
                raise failures.from_response(response, await _error_body(response, stall_seconds))
            async with aclosing(_read(response, reader, stall_seconds)) as deltas:
                async for delta in deltas:
                    yield delta
    except TimeoutError:  # some servers send no headers before the model's first word
        if not reader.finish:
            raise RequestFailed("its reply stalled", "stalled", accepted=True) from None
    except httpx.RequestError as error:
        if not reader.finish:
            detail, accepted = str(error) or type(error).__name__, response is not None
            dropped = isinstance(error, _DROPPED)
            cause: Cause = "broken" if accepted else "passing" if dropped else "unreachable"
            raise RequestFailed(detail, cause, accepted=accepted) from None
    if not reader.finish:
        if response and "html" in response.headers.get("content-type", ""):
            raise RequestFailed("it sent a web page", "broken")
        raise RequestFailed("its reply ended early", "broken", accepted=True)
    if reader.stop_reason() == "error":
        raise RequestFailed(f"its reply was of no use ({reader.finish})", "broken", accepted=True)


async def _error_body(response: httpx.Response, seconds: float) -> bytes:
    content = b""
    with anyio.move_on_after(min(seconds, _AFTER_STOP_SECONDS)), suppress(httpx.RequestError):
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > _ERROR_BYTES:
                break
    return content


async def _read(
    response: httpx.Response, reader: Reader, stall_seconds: float
) -> AsyncGenerator[Delta, None]:
    """Feed the events to `reader`. Any bytes, pings and comments too, put off a stall."""
    patience = max(stall_seconds, _ONLY_PINGS_SECONDS)
    deadline = anyio.current_time() + patience
    chunks = _chunks_in_time(response.aiter_bytes(), stall_seconds)
    async with aclosing(chunks), aclosing(read_events(chunks)) as events:
        while not reader.closed:
            with anyio.fail_after(deadline - anyio.current_time()):
                data = await anext(events, None)
            if data is None:
                return
            if data.strip() == b"[DONE]":
                break
            progress = reader.progress
            chunk = from_json(data)
            if failure := failures.in_chunk(chunk):
                raise failure
            for delta in reader.feed(chunk):
                yield delta
            if reader.progress > progress:
                deadline = anyio.current_time() + patience
            if reader.finish:
                deadline = min(deadline, anyio.current_time() + _AFTER_STOP_SECONDS)
        with anyio.move_on_after(_AFTER_END_SECONDS):
            async for _ in events:
                pass


async def _chunks_in_time(
    chunks: AsyncIterator[bytes], seconds: float
) -> AsyncGenerator[bytes, None]:
    """Pass on the chunks, or raise `TimeoutError` if the next one takes longer than `seconds`."""
    while True:
        with anyio.fail_after(seconds):
            chunk = await anext(chunks, None)
        if chunk is None:
            return
        yield chunk


_MANY_ATTEMPTS = 16  # about eight minutes, which outlasts most overloads
_FEW_ATTEMPTS = 5  # about seven seconds
_LONGEST_BACKOFF = 120  # times the first wait, which makes a minute


@dataclass
class Retries:
    """The retries of one request."""

    first_wait_seconds: float
    max_wait_seconds: float
    """Of all the waits together."""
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
        backoff = self.first_wait_seconds * min(2 ** (failures - 1), _LONGEST_BACKOFF)
        wait: float = backoff * random.uniform(0.75, 1)  # threads that failed together drift apart
        if (asked := failure.retry_after) is not None:
            # A server that always names a short wait would use up the attempts in seconds.
            wait = asked if failures < _FEW_ATTEMPTS else max(asked, wait)
        self._waited += wait
        return wait if self._waited <= self.max_wait_seconds else None

    @property
    def has_waited_a_minute(self) -> bool:
        return self._waited >= self.first_wait_seconds * _LONGEST_BACKOFF

    def attempts_left(self) -> int:
        """Return how many attempts may follow, if they all fail like the latest."""
        cause = self._causes[-1]
        limits: dict[Cause, int] = {
            "passing": _MANY_ATTEMPTS,
            "unreachable": _MANY_ATTEMPTS if self.has_answered else _FEW_ATTEMPTS,
            "broken": _FEW_ATTEMPTS,  # each of these is paid for
            "stalled": 2,
        }
        of_this_cause = limits.get(cause, 0) - self._causes.count(cause)
        return min(of_this_cause, _MANY_ATTEMPTS - len(self._causes))


log = logging.getLogger(__name__)

_TIMEOUT = httpx.Timeout(None, connect=10)  # `exchange` times the rest


@dataclass(frozen=True)
class Learned:
    """What earlier requests have shown."""

    concessions: dict[tuple[str, str, str], Fallbacks] = field(default_factory=dict)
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
    access: Auth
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
        conceded = self.learned.concessions.get(topic, Fallbacks())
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

    def _learn(self, topic: tuple[str, str, str], conceded: Fallbacks) -> None:
        self.learned.answered.add(self.name)
        if (lasting := replace(conceded, output_room=None)) != Fallbacks():
            self.learned.concessions[topic] = lasting

    async def _last_word(self, failure: RequestFailed, model: str) -> Error:
        error = final_error(failure, self.name, model, self.access)
        if isinstance(error, ServerLimit) and not failure.budget:  # so it is Ollama's
            return error.model_copy(update={"window": await self.ask_window(model)})
        return error

    def _fitted(self, wanted: Request, conceded: Fallbacks) -> Request:
        """With only what this model can read, and without what it has refused."""
        recipient = ModelCapabilities(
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
        self, failure: RequestFailed, wanted: Request, conceded: Fallbacks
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
