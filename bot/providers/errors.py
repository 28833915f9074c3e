"""Classifies a failed request, and words the error that people see when no attempt is left.

The cause is read from the status, the headers and the vendor's own message.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import httpx
from pydantic_core import from_json

from bot.agent.events import Error
from bot.agent.provider import Overflow, ServerLimit
from bot.providers.auth import Auth
from bot.providers.truncation import OLLAMA_REMEDY
from bot.providers.wire import Json
from bot.retry_after import parse_retry_after
from bot.secrets import Secrets

Cause = Literal[
    "transient",  # an overload, a rate limit, or a connection dropped before any response
    "unreachable",  # no connection was made
    "broken",  # a response began, and was cut or of no use
    "stalled",  # the server went silent for too long
    "blocked",  # a proxy or a firewall refused the request with a web page
    "key",  # the credential was refused
    "credit",  # the account has no credit or quota left
    "model",  # the model or the address is unknown
    "overflow",  # the request is too large for the window, or for the tokens a minute
    "request",  # anything else that a retry cannot mend
]

OLLAMA_DROPPED_THE_PROMPT = "no user query found"

# The first pattern that matches counts, whatever the status, since servers disagree on statuses.
_CAUSE_BY_WORDS: tuple[tuple[Cause, str], ...] = (
    # OpenRouter holds credit back for each open request, and releases it afterwards.
    ("transient", r"in_flight_budget_exhausted|current in-flight requests"),
    ("transient", r"per day \((rpd|tpd)\).{0,200}try again in"),  # these refill all day long
    ("credit", r"insufficient.(quota|balance|credits)|usage_(limit_|not_included)|credit balance"),
    ("credit", r"billing_(error|hard_limit|not_active|disabled)|api usage limits|limit: 0\b"),
    ("credit", r"credits (are|have been) (depleted|exhausted)|used all available credits"),
    ("credit", r"spend(ing)?.(cap|limit)|budget.(has been )?exceeded|key limit exceeded"),
    ("credit", r"perdayper|(tokens|requests|models).per.day|exceeded_current_quota"),
    ("credit", r"usage limit (reached|exceeded)|exhausted your daily|no resource package"),
    ("overflow", OLLAMA_DROPPED_THE_PROMPT),
    # Ollama and llama.cpp answer these with 500, although no retry can mend them.
    ("request", r"requires more system memory|unable to load model"),
    ("request", r"jinja exception|requires --jinja|image input is not supported"),
    ("key", r"api_key_invalid|api key (not valid|expired)|invalid_api_key"),
    ("overflow", r"(prompt|input) (is )?too long|maximum (context|prompt|allowed input) length"),
    ("overflow", r"context.(length|window).exceeded|context_size_error|request_too_large"),
    ("overflow", r"input token count.{0,20} exceeds|exceeds the maximum number of tokens"),
    ("overflow", r"request too large.{0,200}tokens per min"),  # no wait makes it fit
    ("request", r"requires moderation|was flagged|guardrail"),
    ("transient", r"rate.?limit|tokens per min|too many requests|throttl"),
    ("overflow", r"(exceed|longer than|greater than|overflow).{0,60}context.(len|win|size|limit)"),
    ("overflow", r"context.(length|window|size).{0,40}exceed|exceeded model token limit"),
    ("overflow", r"reduce the length of the messages|range of input length|maximum model length"),
    ("overflow", r"prompt token count of \d+ exceeds|`inputs` tokens \+|configured context size"),
    ("overflow", r"input tokens exceed|request payload size exceeds"),
    ("model", r"model_not_(found|supported)|(invalid|unknown|not a valid) model\b"),
    ("model", r"model is not supported when|model not exist|supported api model names"),
)
_CAUSE_BY_STATUS: dict[int, Cause] = {
    401: "key",
    402: "credit",
    403: "key",
    404: "model",
    413: "overflow",
}
# An error in a stream has no status, only a type or a code.
_STATUS_BY_ERROR_TYPE = {
    r"rate_limit": 429,
    r"authentication": 401,
    r"permission": 403,
    r"not_found": 404,
    r"invalid|bad_?request|policy|image|content_filter|mismatch": 400,
}
_DELAY = re.compile(r"(?:try again|retry) (?:in|after) ((?:\d+(?:\.\d+)? ?(?:ms|[hms]))+)")
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
# The headers of a limit of tokens a minute, with `limit` or `remaining` for the braces.
_TOKEN_HEADERS = (
    *("x-ratelimit-{}-tokens-minute", "x-ratelimit-{}-tokens"),
    *("x-ratelimitbysize-{}-minute", "ratelimitbysize-{}"),  # Mistral's older names
)
_CLAUDE_TOKEN_HEADER = "anthropic-ratelimit-input-tokens-{}"
_GEMINI_TOKEN_QUOTA = re.compile(r"input_token_count, limit: (\d+)")
_MISTRAL_RATE_LIMIT = re.compile(r"\brate_limited\b|tokens rate limit exceeded")
_FITS_ANY_TOKEN_LIMIT = 8000  # tokens
_CUT_OFF_SECONDS = 55  # many gateways end a silent request after a minute


@dataclass(frozen=True)
class TokenRateLimit:
    """An account's limit of tokens a minute, as a refusal describes it."""

    limit: int | None
    is_untouched: bool = False
    """Whether the request was refused although none of the limit had been used."""
    charge: int | None = None
    """How many tokens the server counted in the refused request."""

    def is_too_small_for(self, estimate: int, *, has_refilled: bool) -> bool:
        """Return whether no wait can make room for a request of about `estimate` tokens.

        `has_refilled` says that the request has already waited for a minute.
        """
        if self.limit is None:
            return has_refilled and estimate > _FITS_ANY_TOKEN_LIMIT
        if self.charge:
            return self.charge > self.limit
        return estimate > (self.limit // 2 if self.is_untouched or has_refilled else self.limit)


@dataclass(eq=False)
class RequestFailed(Exception):
    """One failed attempt at a request. Its `cause` decides whether another follows."""

    detail: str
    cause: Cause
    status: int | None = None
    retry_after: float | None = None
    """How many seconds the server asked to wait."""
    token_limit: TokenRateLimit | None = None
    accepted: bool = False
    """Whether the vendor took the request on without refusing it, and so may bill it."""

    def __str__(self) -> str:
        return self.detail

    @property
    def retryable(self) -> bool:
        return self.cause in ("transient", "unreachable", "broken", "stalled")

    def reclassify_if_cut_off(self, seconds: float) -> None:
        """Count a late failure as a reply that a gateway cut off while the model was silent."""
        is_cut = self.status in (None, 408, 500, 502, 504, 524)
        if self.cause == "transient" and is_cut and seconds >= _CUT_OFF_SECONDS:
            self.cause, self.accepted = "broken", True

    def mask_secrets(self, secrets: Iterable[str]) -> None:
        """Mask secrets in the detail, since some servers quote the key that they were sent."""
        self.detail = Secrets(secrets).mask(self.detail, "[key]")

    def describe(self) -> str:
        """Return the detail as one short line with no full stop."""
        return " ".join(self.detail.split())[:480].rstrip(".")


def failure_from_response(response: httpx.Response, content: bytes) -> RequestFailed:
    """Classify a response that has an error status, given its body in `content`."""
    body: object
    status, headers = response.status_code, response.headers
    try:
        body = from_json(content)
    except ValueError:
        body = content.decode(errors="replace")
        if "<" in body:  # a proxy's or a firewall's page, whose status says nothing of the key
            return _failure_from_web_page(response)
    detail = f"{_vendor_message(body) or response.reason_phrase} (HTTP {status})"
    cause, wait = _classify(status, body), _header_wait(headers)
    if status == 402 and wait is not None:
        cause = "transient"
    elif cause == "transient" and status == 429 and _is_plan_used_up(headers):
        cause = "credit"
    elif cause == "transient" and headers.get("x-should-retry") == "false":
        cause = "request"
    token_limit = _token_limit(headers, body) if status == 429 and cause == "transient" else None
    return RequestFailed(
        detail, cause, status, _body_wait(body) if wait is None else wait, token_limit
    )


def failure_in_chunk(chunk: Json) -> RequestFailed | None:
    """Return the failure that a chunk of a stream reports after a status of 200, if any."""
    error: object
    match chunk:
        case {"error": error} | {"response": {"error": error}} if error:
            pass
        case {"choices": [{"error": error}]} if error:
            pass
        case {"type": "error"} | {"object": "error"}:
            error = chunk
        case _:
            return None
    status = _implied_status(error)
    detail = _vendor_message(error) or str(error)
    return RequestFailed(detail, _classify(status, error), status, _body_wait(error))


def _failure_from_web_page(response: httpx.Response) -> RequestFailed:
    status = response.status_code
    cause = _classify(status, "")
    detail = f"it sent a web page, {response.reason_phrase} (HTTP {status})"
    blocked = cause in ("key", "credit")
    return RequestFailed(
        detail, "blocked" if blocked else cause, status, _header_wait(response.headers)
    )


def _classify(status: int, body: object) -> Cause:
    text = " ".join(_strings(body)).lower()
    for cause, pattern in _CAUSE_BY_WORDS:
        if re.search(pattern, text):
            return cause
    if status in (408, 409, 429) or status >= 500:
        return "transient"
    if 300 <= status < 400 or status == 405:  # a wrong address, like many a 404
        return "model"
    return _CAUSE_BY_STATUS.get(status, "request")


def _implied_status(error: object) -> int:
    """Return the HTTP status that an error inside a stream stands for."""
    fields = error if isinstance(error, dict) else {}
    for name in ("code", "status_code", "status", "raw_status_code"):
        if re.fullmatch(r"[45]\d\d", str(fields.get(name))):
            return int(fields[name])
    kind = f"{fields.get('type')} {fields.get('code')}".lower()
    return next(
        (status for pattern, status in _STATUS_BY_ERROR_TYPE.items() if re.search(pattern, kind)),
        500,
    )


def _is_plan_used_up(headers: httpx.Headers) -> bool:
    """Return whether Mistral's headers show a used-up month, or a plan without the model."""
    names = ("remaining-tokens-month", "limit-req-minute", "limit-tokens-minute")
    return any(headers.get(f"x-ratelimit-{name}") == "0" for name in names)


def _token_limit(headers: httpx.Headers, body: object) -> TokenRateLimit | None:
    """Return the limit of tokens a minute that a 429 describes, if it describes one."""

    def number(name: str) -> int | None:
        found = re.fullmatch(r"[0-9]{1,15}", headers.get(name, ""))
        return int(found[0]) if found else None

    other_limit = any("remaining" in each and number(each) == 0 for each in headers)
    charge = next((number(each) for each in headers if each.endswith("-query-cost")), None)
    for name in (*_TOKEN_HEADERS, _CLAUDE_TOKEN_HEADER):
        if limit := number(name.format("limit")):
            is_untouched = number(name.format("remaining")) == limit and not other_limit
            if name == _CLAUDE_TOKEN_HEADER:  # it does not count what it reads from its cache
                return TokenRateLimit(limit) if is_untouched else None
            return TokenRateLimit(limit, is_untouched, charge)
    text = " ".join(_strings(body)).lower()
    if quota := _GEMINI_TOKEN_QUOTA.search(text):
        return TokenRateLimit(int(quota[1]))
    return TokenRateLimit(None) if _MISTRAL_RATE_LIMIT.search(text) and not other_limit else None


def _strings(body: object) -> Iterator[str]:
    """Yield every string in an error's body."""
    match body:
        case str():
            yield body
        case list():
            for each in body:
                yield from _strings(each)
        case dict():  # two fields quote the conversation, which may hold any words
            quotes = ("input", "failed_generation")
            yield from _strings([value for name, value in body.items() if name not in quotes])


def _vendor_message(body: object) -> str:
    """Return the message in an error's body, in whichever shape the vendor sends it."""
    match body:
        case {"message": str(message), "metadata": {"raw": str(upstream)}}:
            return f"{message}: {upstream}"
        case {"msg": str(message), "loc": list(place)}:
            return f"{'.'.join(map(str, place))}: {message}"
        case {"error": dict(inner)}:
            return _vendor_message(inner)
        case dict():
            found = (_vendor_message(body.get(name)) for name in ("message", "error", "detail"))
            return next(filter(None, found), "")
        case list():
            return "; ".join(filter(None, map(_vendor_message, body)))
    return body if isinstance(body, str) else ""


def _header_wait(headers: httpx.Headers) -> float | None:
    """Return the seconds that a response's headers ask to wait, if they do."""
    if (milliseconds := parse_retry_after(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    return parse_retry_after(headers.get("retry-after"))


def _body_wait(body: object) -> float | None:
    """Return the longest wait that an error's body asks for, in seconds, if it asks for one.

    Gemini rounds its `retryDelay` down, and gives the exact time in its message, as OpenAI does.
    """
    found = _DELAY.findall(_vendor_message(body).lower())
    found += re.findall(r"'retryDelay': '(\d+(?:\.\d+)?s)'", repr(body))
    # OpenRouter repeats the header in the body, which is all that an error in a stream has.
    found += (f"{seconds}s" for seconds in re.findall(r"'Retry-After': '(\d+)'", repr(body)))
    return max(map(_seconds, found), default=None)


def _seconds(duration: str) -> float:
    """Return the seconds in a duration such as `7m12.5s`."""
    parts = re.findall(r"([\d.]+) ?(ms|[hms])", duration)
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)


def final_error(failure: RequestFailed, provider: str, model: str, auth: Auth) -> Error:
    """Return the error that ends a request for good, with advice on what to do."""
    remedy = _remedy(failure, provider, auth)
    message = f"{provider}/{model} failed: {failure.describe()}. {remedy}"
    if failure.cause == "overflow" and remedy:
        window = failure.token_limit.limit if failure.token_limit else None
        return ServerLimit(message=message, recoverable=False, window=window)
    kind = Overflow if failure.cause == "overflow" else Error
    return kind(message=message.rstrip(), recoverable=failure.retryable)


def _remedy(failure: RequestFailed, provider: str, auth: Auth) -> str:
    base_url = f"`providers.{provider}.base_url`"
    if "anthropic-workspace-id" in failure.detail:
        header = 'headers = { anthropic-workspace-id = "wrkspc_…" }'
        return f"Name the key's workspace in `[providers.{provider}]`: `{header}`."
    match failure.cause:
        case "transient" if failure.retry_after and failure.retry_after >= 120:
            return f"Ask again in {failure.retry_after / 60:.0f} minutes."
        case "transient" if failure.status == 402:
            return "Ask again when the other runs have ended, or add credit to the account."
        case "transient" if failure.status == 429:
            return "Ask again in a moment. If only a long thread gets this, try `!compact`."
        case "transient" if failure.status:
            return "Ask again in a moment."
        case "stalled":
            setting = f"`providers.{provider}.timeout_seconds`"
            return f"Ask again. If the model needs longer to think, raise {setting}."
        case "transient" | "unreachable" | "broken":
            return f"Ask again in a moment, or check the network and {base_url}."
        case "blocked":
            return f"Check {base_url}, and any proxy or firewall on the way."
        case "key":
            return auth.remedy
        case "credit":
            return "Check the account's credit and spending limit, or switch with `!model`."
        case "model":
            return f"Check the model's name and {base_url}, or switch with `!model`."
        case "overflow" if failure.token_limit and not failure.token_limit.limit:
            return "The request seems larger than the account's limit of tokens a minute."
        case "overflow" if failure.token_limit:
            limit = f"{failure.token_limit.limit:,} tokens a minute"
            return f"The request is larger than the account's limit of {limit}."
        case "overflow" if OLLAMA_DROPPED_THE_PROMPT in failure.detail.lower():
            return f"The model's window is too small for the conversation. {OLLAMA_REMEDY}"
        case "overflow":  # only the caller knows what could be shortened
            return ""
        case "request":
            return "If that goes on, fork an earlier answer, or switch with `!model`."
