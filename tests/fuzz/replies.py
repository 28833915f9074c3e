"""For each format, streams that use most of its fields: chunks for a fuzzer to start from."""

from typing import Any

Json = dict[str, Any]
_ERROR = {"error": {"type": "rate_limit", "code": 429, "message": "Try again in 2s"}}


def _block(index: int, start: Json, *deltas: Json) -> list[Json]:
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
    ]


def _anthropic(*blocks: Json, **ending: object) -> list[Json]:
    return [
        {"type": "message_start", "message": {"usage": {"input_tokens": 3}}},
        *blocks,
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ]


def _chat(finish: str, *deltas: Json) -> list[Json]:
    usage = {"prompt_tokens": 3, "prompt_tokens_details": {"cached_tokens": 1}}
    end = {"choices": [{"finish_reason": finish}], "usage": usage}
    return [*({"choices": [{"delta": delta}]} for delta in deltas), end]


def _gemini(*parts: Json) -> list[Json]:
    end = {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 3}}
    return [*({"candidates": [{"content": {"parts": [part]}}]} for part in parts), end]


def _item(event: str, delta: str, item: Json) -> list[Json]:
    return [
        {"type": "response.output_item.added", "output_index": 0, "item": {"type": item["type"]}},
        {"type": f"response.{event}.delta", "output_index": 0, "delta": delta},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
    ]


def _completed(*output: Json) -> Json:
    response = {"status": "completed", "output": output, "usage": {"input_tokens": 3}}
    return {"type": "response.completed", "response": response}


_USE = {"type": "tool_use", "id": "a", "name": "bash", "input": {}}
_FUNCTION = {"name": "bash", "arguments": '{"a": 1}'}
_CALL = {"index": 0, "id": "a", "function": _FUNCTION, "extra_content": {"s": 1}}
_DETAIL = {"type": "reasoning.text", "index": 0, "text": "Hm", "signature": "s", "format": "f"}
_REASONING = {"type": "reasoning", "id": "r", "encrypted_content": "s", "summary": [{"text": "Hm"}]}
_MESSAGE = {"type": "message", "id": "m", "phase": "final", "content": [{"text": "Hi"}]}
_FUNCTION_CALL = {"type": "function_call", "call_id": "a", **_FUNCTION}
_CHATS = [
    _chat("stop", {"reasoning_content": "Hm"}, {"content": "Hi"}, {"refusal": "No"}),
    _chat("tool_calls", {"reasoning_details": [_DETAIL]}, {"tool_calls": [_CALL]}),
    _chat("length", {"content": [{"thinking": [{"text": "Hm"}], "signature": "s"}, {"text": "A"}]}),
    [_ERROR],
]

REPLIES: dict[str, list[list[Json]]] = {
    "anthropic": [
        _anthropic(
            *_block(0, {"type": "thinking"}, {"thinking": "Hm"}, {"signature": "s"}),
            *_block(1, {"type": "redacted_thinking", "data": "d"}),
            *_block(2, {"type": "text"}, {"text": "Hi"}),
            stop_reason="end_turn",
        ),
        _anthropic(*_block(0, _USE, {"partial_json": '{"a": 1}'}), stop_reason="tool_use"),
        _anthropic(stop_reason="refusal", stop_details={"explanation": "No."}),
        [_ERROR],
    ],
    "google": [
        _gemini({"text": "Hm", "thought": True}, {"text": "Hi", "thoughtSignature": "s"}),
        _gemini({"functionCall": {"id": "a", "name": "bash", "args": {"a": 1}}}),
        [{"promptFeedback": {"blockReason": "OTHER"}}],
        [_ERROR],
    ],
    "mistral": _CHATS,
    "openai-chat": _CHATS,
    "openai-responses": [
        [
            *_item("reasoning_text", "Hm", _REASONING),
            *_item("output_text", "Hi", _MESSAGE),
            _completed(),
        ],
        [*_item("function_call_arguments", "{", _FUNCTION_CALL), _completed()],
        [_completed(_REASONING, _FUNCTION_CALL)],
        [{"type": "response.failed", "response": _ERROR}],
    ],
}
