"""Chat completions: calls keyed by index, and usage in a last chunk if it was asked for."""

from itertools import count

from .. import errors
from ..replies import Call, Fail, Think
from .reply import deltas, spoken

_STOPS = {"end": "stop", "tool": "tool_calls", "length": "length", "refusal": "content_filter"}


def events(reply):
    yield chunk(reply, role="assistant", content="")
    indexes = count()
    for block in reply.blocks():
        match block:
            case Think():
                yield from _thinking(reply, block.text)
            case Call():
                index = next(indexes)
                call = {"index": index, "id": f"call_{reply.number}_{index}", "type": "function"}
                call["function"] = {"name": block.name, "arguments": ""}
                yield chunk(reply, tool_calls=[call])
                for part in deltas(block.written, 16):
                    more = {"index": index, "function": {"arguments": part}}
                    yield chunk(reply, tool_calls=[more])
            case _:
                yield from spoken(block, lambda part: chunk(reply, content=part))
    yield chunk(reply, _STOPS[reply.say.stop])
    wanted = reply.request.body.get("stream_options", {}).get("include_usage")
    if wanted and reply.say.usage is not None:
        yield chunk(reply) | {"choices": [], "usage": usage(reply) | dict(reply.say.usage)}


def broken(reply, piece):
    yield errors.body(reply.request, Fail(500, piece.message, code=piece.code))


def chunk(reply, finish_reason=None, **delta):
    return {
        "id": f"chatcmpl-{reply.number}",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": reply.request.model,
        "system_fingerprint": reply.fingerprint,
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
    }


def usage(reply):
    return {
        "prompt_tokens": reply.tokens_in,
        "completion_tokens": reply.tokens_out,
        "total_tokens": reply.tokens_in + reply.tokens_out,
        "prompt_tokens_details": {"cached_tokens": reply.cached},
    }


def _thinking(reply, text):
    """As DeepSeek and llama.cpp send it, or signed if the name is OpenRouter's for a Claude."""
    if not reply.request.model.startswith("anthropic/"):
        yield from (chunk(reply, reasoning_content=part) for part in deltas(text))
        return
    detail = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    for part in deltas(text):
        yield chunk(reply, reasoning=part, reasoning_details=[detail | {"text": part}])
    signed = detail | {"text": "", "signature": reply.signatures.issue("openrouter", text)}
    yield chunk(reply, reasoning_details=[signed])
