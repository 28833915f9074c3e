"""Detects that a server read only part of a request, although it reported no error.

Ollama drops the oldest messages until the rest fits its window, and cuts the last one if that is
too long by itself. The only sign is its count of the input, which covers what it kept, cached
tokens included.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import httpx

from bot.agent.messages import AssistantMessage, Message, Thinking, Usage
from bot.agent.provider import ServerLimit
from bot.providers.wire import ModelRequest

OLLAMA_FINGERPRINT = "fp_ollama"
OLLAMA_REMEDY = "Raise `OLLAMA_CONTEXT_LENGTH` on the Ollama server."

_MIN_TOKENS_AFTER_A_CUT = 1024  # tokens: half of a window of 2,048
_LOOKUP_SECONDS = 2
_IDEOGRAPH = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]")
# Tokenisers keep digits apart from signs, and hardly ever put more than four in a token.
_PART_OF_A_NUMBER = re.compile(r"[0-9]{1,4}|(?<=[0-9])[,.;:-](?=[0-9])")
_WORD_OR_SIGNS = re.compile(r"\w{1,16}|[^\w\s]{1,80}")


async def fetch_ollama_window(
    client: httpx.AsyncClient, base_url: str, headers: Mapping[str, str], model: str
) -> int | None:
    """Return the window with which Ollama has loaded a model, or None if it does not say."""
    url = f"{base_url.rstrip('/').removesuffix('/v1')}/api/ps"
    names = (model.lower(), f"{model.lower()}:latest")
    with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
        response = await client.get(url, headers=headers, timeout=_LOOKUP_SECONDS)
        for loaded in response.json()["models"]:
            if str(loaded["name"]).lower() in names:
                return int(loaded["context_length"]) or None
    return None


def find_truncation(
    request: ModelRequest, usage: Usage, *, provider: str, is_ollama: bool, window: int | None
) -> ServerLimit | None:
    """Return an error if the server's count shows that it left out part of the request."""
    counted = usage.input_tokens
    if usage.cache_read_tokens > counted:  # this server counts the cached tokens apart
        counted += usage.cache_read_tokens
    was_cut = (
        _was_cut_by_ollama(request, counted, window)
        if is_ollama
        else _was_cut_by_other_server(request, counted)
    )
    if not was_cut:
        return None
    earlier = (_earlier_count(message, request.model) for message in request.messages)
    remedy = (
        OLLAMA_REMEDY
        if is_ollama
        else "Raise the server's context length (`OLLAMA_CONTEXT_LENGTH` for Ollama)."
    )
    return ServerLimit(
        message=f"{provider}/{request.model} read only {counted:,} tokens of a longer request, "
        f"so its reply was dropped. {remedy}",
        recoverable=False,
        window=window or max([counted, *earlier]),
    )


def _was_cut_by_ollama(request: ModelRequest, counted: int, window: int | None) -> bool:
    if window and counted >= window:
        return True
    always_kept = _min_tokens(request.system) + _min_message_tokens(request.messages[-1:])
    return min(always_kept, _MIN_TOKENS_AFTER_A_CUT) <= counted < _min_request_tokens(request)


def _was_cut_by_other_server(request: ModelRequest, counted: int) -> bool:
    """Return whether the count is too small for the request, and has no harmless explanation.

    Some gateways report a small, fixed figure, or count only what their cache did not hold.
    """
    messages = request.messages
    replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
    new = _min_message_tokens(messages[replies[-1] :]) if replies else 0
    if new <= counted <= 2 * new:
        return False
    return (
        _MIN_TOKENS_AFTER_A_CUT
        <= counted
        < _min_tokens(request.system) + _min_message_tokens(messages)
    )


def _min_request_tokens(request: ModelRequest) -> int:
    """Return the fewest tokens that the request can have, given that requests only grow.

    Chat templates shorten a request in two ways. They leave out the thinking from before the
    latest prompt, and some list the tools only when a prompt comes last.
    """
    minimum, thinking, previous_role = _min_tokens(request.system), 0, ""
    for message in request.messages:
        if previous_role == request.messages[-1].role:
            minimum = max(minimum, _earlier_count(message, request.model))
        minimum += _min_message_tokens([message])
        if isinstance(message, AssistantMessage) and message.usage and _has_thinking(message):
            thinking += message.usage.output_tokens
        elif message.role == "user":
            minimum, thinking = minimum - thinking, 0
        previous_role = message.role
    return max(minimum, _min_tokens(request.system) + _min_message_tokens(request.messages))


def _earlier_count(message: Message, model: str) -> int:
    """Return the size of the request that this reply answered, or 0 if `model` did not count it."""
    if isinstance(message, AssistantMessage) and message.model == model and message.usage:
        return message.usage.input_tokens
    return 0


def _has_thinking(reply: AssistantMessage) -> bool:
    return "</think>" in reply.text or any(isinstance(part, Thinking) for part in reply.content)


def _min_message_tokens(messages: Sequence[Message]) -> int:
    """Return the fewest tokens in the messages. Images and thinking may take none."""
    minimum = 0
    for message in messages:
        if not isinstance(message, AssistantMessage):
            minimum += _min_tokens(message.content)
            continue
        text = message.text.rpartition("</think>")[2]
        calls = (call.arguments or {} for call in message.tool_calls)
        arguments = " ".join(str(value) for call in calls for value in call.values())
        # Of a reply with both text and calls, some templates keep only one.
        minimum += min((_min_tokens(each) for each in (text, arguments) if each), default=0)
    return minimum


def _min_tokens(text: str) -> int:
    """Return a number of tokens that even a frugal tokeniser reaches for this text."""
    rest, ideographs = _IDEOGRAPH.subn(" ", text)
    rest, numbers = _PART_OF_A_NUMBER.subn("", rest)
    return ideographs // 3 + numbers + min(len(_WORD_OR_SIGNS.findall(rest)), len(rest) // 6)
