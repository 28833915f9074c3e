"""Anthropic: numbered content blocks, one after another."""

from .. import errors
from ..prefix import Prefix
from ..replies import Call, CutCall, Fail, Think
from .reply import deltas, spoken, text_of

_STOPS = {"end": "end_turn", "tool": "tool_use", "length": "max_tokens", "refusal": "refusal"}


def events(reply):
    usage = {
        "input_tokens": reply.tokens_in - reply.cached,
        "cache_read_input_tokens": reply.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    } | dict(reply.say.usage or ())
    ttl = reply.request.body.get("cache_control", {}).get("ttl", "5m")
    written = {f"ephemeral_{ttl}_input_tokens": usage["cache_creation_input_tokens"]}
    nothing = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}
    usage.setdefault("cache_creation", nothing | written)
    message = {"id": f"msg_{reply.number}", "type": "message", "role": "assistant", "content": []}
    message |= {"model": reply.request.model, "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "ping"}
    said = []
    for block in reply.blocks():
        if isinstance(block, list) and not any(isinstance(piece, str) for piece in block):
            yield from block
            continue
        index = len(said)
        start, changes, whole = _block(reply, block, said)
        said.append(whole)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for change in changes:
            event = {"type": "content_block_delta", "index": index, "delta": change}
            yield event if isinstance(change, dict) else change
        if not isinstance(block, CutCall):  # a block that is cut short is never closed
            yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": _STOPS[reply.say.stop], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": reply.tokens_out}}
    yield {"type": "message_stop"}


def broken(reply, piece):
    yield errors.body(reply.request, Fail(529, piece.message, code=piece.code))


def _block(reply, block, said):
    """How the block starts, its deltas, and what they add up to."""
    match block:
        case Call():
            call_id = f"toolu_{reply.number}_{len(said)}"
            start = {"type": "tool_use", "id": call_id, "name": block.name, "input": {}}
            parts = deltas(block.written, 16) if block.arguments else [""]
            changes = [{"type": "input_json_delta", "partial_json": part} for part in parts]
            return start, changes, start | {"input": block.arguments}
        case Think():
            text = block.text if _shows_thinking(reply.request.body) else ""
            prefix = Prefix.of(reply.request.body)
            for earlier in said:
                prefix.add("assistant", earlier)
            signature = reply.signatures.issue("anthropic", prefix.bind(text))
            start = {"type": "thinking", "thinking": "", "signature": ""}
            changes = [{"type": "thinking_delta", "thinking": part} for part in deltas(text)]
            changes.append({"type": "signature_delta", "signature": signature})
            return start, changes, start | {"signature": signature}
    changes = spoken(block, lambda part: {"type": "text_delta", "text": part})
    return {"type": "text", "text": ""}, changes, {"type": "text", "text": text_of(block)}


def _shows_thinking(body):
    thinking = body.get("thinking", {})
    default = "omitted" if thinking.get("type") == "adaptive" else "summarized"
    return thinking.get("display", default) != "omitted"
