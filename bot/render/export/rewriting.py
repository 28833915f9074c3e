"""Changes every text in a message, to mask it or to cut it."""

from collections.abc import Callable

from pydantic import JsonValue

from bot.agent.messages import AssistantMessage, Message, Part, ToolCall

Rewrite = Callable[[str], str]


def rewritten(message: Message, rewrite: Rewrite) -> Message:
    if isinstance(message, AssistantMessage):
        parts = tuple(_part(part, rewrite) for part in message.content)
        return message.model_copy(update={"content": parts})
    return message.model_copy(update={"content": rewrite(message.content)})


def _part(part: Part, rewrite: Rewrite) -> Part:
    if isinstance(part, ToolCall):
        arguments = _value(part.arguments, rewrite)
        return part.model_copy(update={"name": rewrite(part.name), "arguments": arguments})
    return part.model_copy(update={"text": rewrite(part.text)})


def _value(value: JsonValue, rewrite: Rewrite) -> JsonValue:
    match value:
        case str():
            return rewrite(value)
        case list():
            return [_value(each, rewrite) for each in value]
        case dict():
            return {rewrite(key): _value(each, rewrite) for key, each in value.items()}
    return value
