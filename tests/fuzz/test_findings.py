"""Inputs that once broke a property."""

from itertools import repeat

import pytest

from bot.agent.messages import AssistantMessage
from tests.fuzz.streams import events_in, first_attempt
from tests.fuzz.targets import TARGETS

GEMINI = b'{"candidates": [{"finishReason": "STOP", "content": {"parts": [%b]}}]}'
GEMINI_CALL = GEMINI % b'{"functionCall": {"name": "bash", "args": {"a": %b}}}'
CHAT_CALL = (
    b'{"choices": [{"finish_reason": "stop", "delta": '
    b'{"tool_calls": [{"function": {"name": "bash", "arguments": "{\\"a\\": %b}"}}]}}]}'
)


def last_item(api, chunk):
    TARGETS[api].check(chunk)
    return first_attempt(api, [b"data: %b\n\n" % chunk])[-1]


@pytest.mark.parametrize(
    "value", [b"NaN", b"1e999", b"[" * 190 + b"]" * 190], ids=lambda v: str(len(v))
)
@pytest.mark.parametrize(
    ("api", "call"), [("google", GEMINI_CALL), ("mistral", CHAT_CALL)], ids=lambda v: str(len(v))
)
def test_arguments_that_cannot_be_kept_make_a_call_that_never_runs(api, call, value):
    reply = last_item(api, call % value)
    assert isinstance(reply, AssistantMessage)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("bash", None)]


def test_a_signature_that_cannot_be_sent_back_is_asked_for_again():
    retry = last_item("google", GEMINI % b'{"text": "Hi", "thoughtSignature": NaN}')
    assert retry.message == "its reply could not be read"


def test_a_refusal_whose_explanation_is_no_text_is_still_a_refusal():
    delta = b'{"stop_reason": "refusal", "stop_details": {"explanation": 7}}'
    error = last_item("anthropic", b'{"type": "message_delta", "delta": %b}' % delta)
    assert error.message.startswith("The model refused this (7).")


@pytest.mark.parametrize("line", [b"%b", b"data: %b\n", b"{%b\n"])
def test_an_event_without_an_end_is_given_up(line, monkeypatch):
    monkeypatch.setattr("bot.providers.http._MAX_EVENT_BYTES", 10_000)
    with pytest.raises(ValueError, match="no end"):
        events_in(repeat(line % (b"x" * 99), 200))


@pytest.mark.parametrize("framing", [b"Content-Length: 2", b"Transfer-Encoding: chunked"])
def test_a_request_cannot_have_the_proxy_drop_its_framing(framing):
    head = b"POST http://a.test/ HTTP/1.1\r\nHost: a\r\nConnection: %b\r\n%b\r\n\r\n"
    TARGETS["proxy"].check(head % (framing.partition(b":")[0], framing))
