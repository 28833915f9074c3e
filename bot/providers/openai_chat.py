"""Requests in OpenAI's chat completions format, which most other servers speak too."""

import re
from collections.abc import Callable

from bot.agent.messages import AssistantMessage, Message, Thinking, ToolResult, UserMessage
from bot.providers.anthropic import cache_marker
from bot.providers.efforts import effort
from bot.providers.readers.openai_chat import ChatReader
from bot.providers.readers.reader import Json, Reader
from bot.providers.recipient import MISTRAL_ID, Rules
from bot.providers.wire import Request, arguments_text, bearer, data_url, filled, result_text

API = "openai-chat"

# In this format, GPT-5.6 and later refuse tools unless reasoning is switched off.
_TOOLS_EXCLUDE_REASONING = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_DEEPSEEK = re.compile(r"deepseek-(flash|v4|chat|reasoner)")
# Whoever serves these models, their chat templates insist that the roles alternate.
_STRICT_TEMPLATE = re.compile(r"(mi|mini|magi|dev|code)stral|[mp]ixtral|gemma", re.IGNORECASE)
_OWN_DIALECT = ("deepseek", "huggingface", "ollama", "openrouter")


def rules(model: str) -> Rules:
    if _STRICT_TEMPLATE.search(model):
        return Rules(call_id=MISTRAL_ID, user_after_results=False, user_after_user=False)
    return Rules()


def path(model: str) -> str:
    return "chat/completions"


def headers(request: Request, key: str) -> dict[str, str]:
    # OpenRouter then keeps a session with one backend, and so with its cache.
    sticky = request.vendor == "openrouter" and request.cache_key
    return bearer(key) | ({"x-session-id": request.cache_key} if sticky else {})


def reader() -> Reader:
    return ChatReader()


def body(request: Request) -> Json:
    vendor = request.vendor
    if vendor not in _OWN_DIALECT and _DEEPSEEK.match(request.model):  # through a plain gateway
        vendor = "deepseek"
    limit = "max_tokens" if vendor in _OWN_DIALECT else "max_completion_tokens"
    return {
        **conversation(request, lambda message: _reply(message, vendor)),
        "stream_options": {"include_usage": True},
        **_thinking(request, vendor),
        **cache_marker(request),
        **filled(
            **{limit: request.max_output_tokens},
            prompt_cache_key=vendor == "openai" and request.cache_key,
        ),
    }


def conversation(request: Request, reply: Callable[[AssistantMessage], Json]) -> Json:
    """What all dialects share. They differ in how a `reply` carries its reasoning."""

    def sent(message: Message) -> Json:
        match message:
            case UserMessage():
                return {"role": "user", "content": _content(message)}
            case ToolResult():
                content = result_text(message)
                return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
            case AssistantMessage():
                return reply(message)

    system = [{"role": "system", "content": request.system}] if request.system else []
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        for tool in request.tools
    )
    return {
        "model": request.model,
        "stream": True,
        "messages": [*system, *map(sent, request.messages)],
        **filled(tools=[{"type": "function", "function": function} for function in functions]),
    }


def plain_reply(message: AssistantMessage) -> Json:
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": arguments_text(call)},
        }
        for call in message.tool_calls
    ]
    return {"role": "assistant", "content": message.text, **filled(tool_calls=calls)}


def _thinking(request: Request, vendor: str) -> Json:
    if request.thinking and request.tools and _TOOLS_EXCLUDE_REASONING.match(request.model):
        return {"reasoning_effort": "none"}
    chosen = effort(request.model, request.thinking)
    if vendor == "openrouter":
        return filled(reasoning=filled(effort=chosen))
    if vendor == "deepseek" and chosen == "none":
        return {"thinking": {"type": "disabled"}}
    return filled(reasoning_effort=chosen)


def _content(message: UserMessage) -> str | list[Json]:
    if not message.images:
        return message.content
    urls = ({"url": data_url(image)} for image in message.images)
    images = ({"type": "image_url", "image_url": url} for url in urls)
    return [{"type": "text", "text": message.content}, *images]


def _reply(message: AssistantMessage, vendor: str) -> Json:
    sent = plain_reply(message)
    if vendor == "deepseek":  # it insists on the field, even in another model's reply
        sent["reasoning_content"] = ""
    for part in message.content:
        if not isinstance(part, Thinking):
            continue
        opaque: Json = part.opaque
        if opaque.get("details"):
            sent["reasoning_details"] = opaque["details"]
        elif opaque.get("field"):
            sent[opaque["field"]] = part.text
        for call, extra in zip(sent.get("tool_calls", ()), opaque.get("extras", ()), strict=False):
            call.update(filled(extra_content=extra))
    return sent
