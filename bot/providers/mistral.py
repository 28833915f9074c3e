"""Mistral's format: chat completions, with stricter rules and with thinking as content."""

from bot.agent.messages import AssistantMessage, Thinking
from bot.providers.openai_chat import ChatReader, common_body, reply_without_thinking
from bot.providers.thinking import effort
from bot.providers.wire import (
    MISTRAL_CALL_ID,
    HistoryRules,
    Json,
    ModelRequest,
    Reader,
    bearer,
    non_empty,
)

API = "mistral"


def rules(model: str) -> HistoryRules:
    return HistoryRules(call_id=MISTRAL_CALL_ID, user_after_results=False)


def path(model: str) -> str:
    return "chat/completions"


def headers(request: ModelRequest, key: str) -> dict[str, str]:
    return bearer(key) | ({"x-affinity": request.cache_key} if request.cache_key else {})


def body(request: ModelRequest) -> Json:
    return common_body(request, _encode_reply) | non_empty(
        max_tokens=request.max_output_tokens,
        prompt_cache_key=request.cache_key,
        reasoning_effort=effort(request.model, request.thinking, unknown="none high"),
    )


def _encode_reply(message: AssistantMessage) -> Json:
    sent = reply_without_thinking(message)
    thinking = [
        {
            "type": "thinking",
            "thinking": [{"type": "text", "text": part.text}],
            **non_empty(signature=part.opaque.get("signature")),
        }
        for part in message.content
        if isinstance(part, Thinking) and (part.text or part.opaque.get("signature"))
    ]
    if thinking:
        text = [{"type": "text", "text": message.text}] if message.text else []
        sent["content"] = [*thinking, *text]
    return sent


def reader() -> Reader:
    return ChatReader()
