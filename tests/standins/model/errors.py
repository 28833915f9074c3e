"""Each vendor's error body, and its words for the failures that clients must tell apart."""

from .replies import Fail

_ANTHROPIC_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_OPENAI_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
_GOOGLE_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_NO_IMAGES = {
    "anthropic": "'{model}' does not support image input.",
    "openai-chat": "Invalid content type. image_url is only supported by certain models.",
    "openai-responses": "Invalid input: {model} does not support image inputs.",
    "google": "Image input modality is not enabled for models/{model}",
    "mistral": "Image input is not enabled for this model",
}


def body(request, fail):
    match request.api:
        case "anthropic":
            kind = fail.code or _ANTHROPIC_TYPES.get(fail.status, "api_error")
            return {"type": "error", "error": {"type": kind, "message": fail.message}}
        case "google":
            return _google(fail)
        case "mistral":
            return _mistral(fail)
    # Codex's gateway speaks in `detail`. What comes from behind it, such as a limit, has a code.
    return {"detail": fail.message} if request.codex and not fail.code else _openai(fail)


def _openai(fail):
    kind = "server_error" if fail.status >= 500 else "invalid_request_error"
    if fail.status == 429:
        kind = fail.code or "requests"
    code = fail.code or _OPENAI_CODES.get(fail.status)
    return {"error": {"message": fail.message, "type": kind, "param": None, "code": code}}


def _google(fail):
    rpc = "type.googleapis.com/google.rpc"
    details = [{"@type": f"{rpc}.ErrorInfo", "reason": fail.code}] if fail.code else []
    if fail.retry_after is not None:
        details.append({"@type": f"{rpc}.RetryInfo", "retryDelay": f"{fail.retry_after}s"})
    status = _GOOGLE_STATUSES.get(fail.status, "INTERNAL")
    error = {"code": fail.status, "message": fail.message, "status": status}
    return {"error": error | ({"details": details} if details else {})}


def _mistral(fail):
    if fail.status == 401:
        return {"detail": fail.message}
    message = fail.message
    if fail.status == 422:  # its schema check puts a list of findings where the text would be
        message = {"detail": [{"type": "value_error", "loc": ["body"], "msg": message}]}
    kind = fail.code or ("internal_server_error" if fail.status >= 500 else "invalid_request_error")
    return {"object": "error", "message": message, "type": kind, "param": None, "code": None}


def wrong_key(request, key):
    if request.vertex:
        return Fail(401, "Request had invalid authentication credentials.")
    if request.api == "google":
        return Fail(400, "API key not valid. Please pass a valid API key.", code="API_KEY_INVALID")
    return Fail(401, f"Incorrect API key provided: {key}")


def unknown_model(request):
    if request.api == "mistral":
        return Fail(400, f"Invalid model: {request.model}", code="invalid_model")
    if request.api == "google":
        return Fail(404, f"models/{request.model} is not found for this API version")
    if request.codex:
        return Fail(400, f"The '{request.model}' model is not supported when using Codex")
    return Fail(404, f"The model {request.model} does not exist")


def no_images(request):
    return Fail(400, _NO_IMAGES[request.api].format(model=request.model))


def overflow(request, window):
    size, code = request.tokens, None
    match request.api:
        case "anthropic":
            words = f"prompt is too long: {size} tokens > {window} maximum"
        case "google":
            words = f"The input token count ({size}) exceeds the maximum number of tokens"
            words += f" allowed ({window})."
        case "mistral":
            words = f"Prompt contains {size} tokens, too large for model"
            words += f" with {window} maximum context length"
        case "openai-chat":
            words = f"This model's maximum context length is {window} tokens, and {size} were sent."
            code = "context_length_exceeded"
        case _:
            words = "Your input exceeds the context window of this model."
            code = "context_length_exceeded"
    return Fail(400, words, code=code)


def no_workspace():
    words = "anthropic-workspace-id is required when authenticating with an identity-linked API key"
    return Fail(400, words)


def no_room_for_output(request, window):
    sizes = f"{request.tokens} + {request.max_output} > {window}"
    return Fail(400, f"input length and `max_tokens` exceed context limit: {sizes}")


def unaffordable(asked, affordable):
    """Return OpenRouter's error for credit that does not cover the longest reply allowed."""
    words = "This request requires more credits, or fewer max_tokens."
    words += f" You requested up to {asked} tokens, but can only afford {affordable}."
    return Fail(402, words)


def credit_in_flight(seconds):
    """Return OpenRouter's error for credit that is held back for other requests."""
    words = "This request would exceed your available credits"
    words += " given your current in-flight requests."
    return Fail(402, words, retry_after=seconds)


def over_the_minute(limit=None):
    """Return Mistral's error for a request over the account's tokens a minute.

    Only the headers tell it from any other rate limit, and they give no wait.

    With no `limit` it has no such headers, as behind a gateway.
    """
    names = ("x-ratelimit-limit-tokens-minute", "x-ratelimit-remaining-tokens-minute")
    headers = dict.fromkeys(names, str(limit)) if limit else {}
    return Fail(429, "Rate limit exceeded", code="rate_limited", headers=headers)
