"""What each vendor refuses. A vendor's `read` checks the body and fills in the Request."""

import json

from .. import errors, logins
from . import anthropic, google, mistral, openai_chat, openai_responses
from .checks import Refusal, refuse, require

__all__ = ["Refusal", "admit"]

_READERS = {
    "anthropic": anthropic.read,
    "openai-chat": openai_chat.read,
    "openai-responses": openai_responses.read,
    "google": google.read,
    "mistral": mistral.read,
}


def admit(request, http, content, models, signatures, keys):
    key = logins.bearer(http.headers) if request.vertex else _key(request.api, http.headers)
    if key not in ({logins.CODEX_TOKEN} if request.codex else keys):
        raise Refusal(errors.wrong_key(request, key))
    try:
        request.body = body = json.loads(content.decode(), parse_constant=_no_constant)
        json.dumps(body, ensure_ascii=False).encode()  # half a surrogate pair is refused
        if request.api == "google":
            request.model, streamed = http.match_info["model"], http.query.get("alt") == "sse"
        elif request.vertex:
            request.model, streamed = http.match_info["model"], body["stream"] is True
        else:
            request.model, streamed = body["model"], body["stream"] is True
        if request.model not in models:
            raise Refusal(errors.unknown_model(request))
        require(streamed, "this stand-in only streams")
        _READERS[request.api](request, signatures)
    except KeyError as error:
        refuse(f"{error}: field required")
    except (ValueError, TypeError, AttributeError) as error:
        refuse(f"malformed request: {error}")


def _key(api, headers):
    if api == "google":
        return headers.get("x-goog-api-key")
    if api == "anthropic" and "x-api-key" in headers:  # its own SDK now sends a bearer token
        return headers["x-api-key"]
    return logins.bearer(headers)


def _no_constant(name):
    refuse(f"malformed request: {name} is not JSON")
