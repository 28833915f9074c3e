"""How each vendor streams a reply.

A vendor's `events` gives its payloads, with the test's gates, cuts and breaks left in their places.
Its `broken` gives the payloads that stand for a Break.
"""

import json
from dataclasses import replace
from itertools import count

from ..replies import Break, Pings
from . import anthropic, google, mistral, openai_chat, openai_responses
from .reply import Reply

__all__ = ["Reply", "write"]

_VENDORS = {
    "anthropic": anthropic,
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "google": google,
    "mistral": mistral,
}


def write(reply):
    """Return the reply as bytes, events to wait for, and cuts."""
    api, numbers = reply.request.api, count()
    for event in _until_broken(_VENDORS[api], reply):
        if isinstance(event, Pings) and api == "anthropic":  # the others send comments
            event = replace(event, ping=_frame(api, {"type": "ping"}, 0))
        yield _frame(api, event, next(numbers)) if isinstance(event, dict) else event
    if api in ("openai-chat", "mistral"):
        yield b"data: [DONE]\n\n"


def _until_broken(vendor, reply):
    for event in vendor.events(reply):
        if isinstance(event, Break):
            yield from vendor.broken(reply, event)
            return
        yield event


def _frame(api, event, number):
    if api == "openai-responses":
        event = event | {"sequence_number": number}
    name = f"event: {event['type']}\n" if "type" in event else ""
    end = "\r\n\r\n" if api == "google" else "\n\n"
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}{end}".encode()
