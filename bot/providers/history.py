"""Repairs a stored conversation, so that a vendor accepts it whatever happened in it."""

import re
from collections.abc import Sequence
from hashlib import sha256
from typing import TypeVar

from bot.agent.messages import (
    AssistantMessage,
    Image,
    Message,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
)
from bot.providers.wire import HistoryRules, ModelCapabilities

InputMessage = TypeVar("InputMessage", UserMessage, ToolResult)

_NOT_IN_A_NAME = re.compile(r"^[^A-Za-z_]|[^A-Za-z0-9_-]")
_NO_RESULT = "Interrupted, with no result. Check what happened before you repeat this call."
_NO_IMAGE = "[An image is left out here: it cannot be sent to this model.]"
_GO_ON = UserMessage(content="(Go on.)")
_RECEIVED = AssistantMessage(content=(Text(text="(Received.)"),), stop_reason="stop")


def sendable(messages: Sequence[Message], model: ModelCapabilities) -> list[Message]:
    """Return the messages in a form that `model` accepts.

    Failed replies and whatever the model cannot read are left out, each tool call gets one result,
    and the roles come in an order that the format allows.

    When the conversation grows, the result only grows too, which keeps the vendor's cache warm and
    its signatures valid.
    """
    history: list[Message] = []
    used_ids: set[str] = set()
    for message, results in _pair_with_results(messages):
        if isinstance(message, UserMessage):
            _add_prompt(history, _sendable_input(message, model), model.rules)
            continue
        _ensure_model_is_next(history)
        if reply := _sendable_reply(message, model, used_ids):
            history.append(reply)
            cleaned = [_sendable_input(result, model) for result in results]
            matched = _match_results(message.tool_calls, reply.tool_calls, cleaned)
            _add_results(history, matched, model.rules)
    _ensure_model_is_next(history)
    return history


def _pair_with_results(
    messages: Sequence[Message],
) -> list[tuple[UserMessage | AssistantMessage, list[ToolResult]]]:
    """Pair each prompt or reply with the tool results that follow it."""
    steps: list[tuple[UserMessage | AssistantMessage, list[ToolResult]]] = []
    for message in messages:
        if not isinstance(message, ToolResult):
            steps.append((message, []))
        elif steps:
            steps[-1][1].append(message)
    return steps


def _ensure_model_is_next(history: list[Message]) -> None:
    """Add a filler prompt where the model would otherwise speak first, or twice in a row."""
    if not history or isinstance(history[-1], AssistantMessage):
        history.append(_GO_ON)


def _add_prompt(history: list[Message], prompt: UserMessage, rules: HistoryRules) -> None:
    """Append a prompt, after a filler reply if the format needs one before it."""
    may_follow = {"tool": rules.user_after_results, "user": rules.user_after_user}
    if history and not may_follow.get(history[-1].role, True):
        history.append(_RECEIVED)
    history.append(prompt)


def _add_results(history: list[Message], results: list[ToolResult], rules: HistoryRules) -> None:
    """Append tool results, moving any images that they may not hold into a prompt after them."""
    moved: list[Image] = []
    for result in results:
        if result.images and not (rules.images_in_results and result.ok):
            moved += result.images
            result = result.model_copy(update={"images": ()})
        history.append(result)
    if moved:
        prompt = UserMessage(content="[The images in the results above]", images=tuple(moved))
        _add_prompt(history, prompt, rules)


def _match_results(
    stored: list[ToolCall], sent: list[ToolCall], results: list[ToolResult]
) -> list[ToolResult]:
    """Return one result for each call, in order, with the id and name of the call as sent."""
    matched = []
    for before, call in zip(stored, sent, strict=True):
        result = next((each for each in results if each.tool_call_id == before.id), None)
        if result:
            results.remove(result)  # two calls may share an id
        result = result or ToolResult.failed(call, _NO_RESULT)
        if (result.tool_call_id, result.name) != (call.id, call.name):
            result = result.model_copy(update={"tool_call_id": call.id, "name": call.name})
        matched.append(result)
    return matched


def _sendable_input(message: InputMessage, model: ModelCapabilities) -> InputMessage:
    """Replace the images that the model cannot read with a note, and never leave the text blank."""
    if message.content.strip() and not message.images:
        return message
    images = tuple(image for image in message.images if model.accepts_image(image, message))
    lines = [message.content] if message.content.strip() else []
    lines += [_NO_IMAGE] * (len(message.images) - len(images))
    content = "\n".join(lines) or ("(image)" if images else "(empty)")
    return message.model_copy(update={"content": content, "images": images})


def _sendable_reply(
    reply: AssistantMessage, model: ModelCapabilities, used_ids: set[str]
) -> AssistantMessage | None:
    """Return the parts of a reply that may be sent back, or None to leave the reply out."""
    if reply.stop_reason in ("error", "aborted", "refusal"):
        return None
    parts: list[Part] = []
    changed = False
    for part in reply.content:
        match part:
            case ToolCall():
                parts.append(call := _sendable_call(part, model.rules, used_ids))
                changed |= call != part or call.arguments is None
            case Text() if part.text.strip():
                parts.append(part)
            case Text():
                changed |= bool(part.text)
            case Thinking() if changed and model.rules.thinking_bound:
                pass  # its signature covers a part that had to be changed
            case Thinking() if model.can_replay(part, reply):
                parts.append(part)
    if all(isinstance(part, Thinking) for part in parts):
        return None
    while isinstance(parts[-1], Thinking) and not model.rules.thinking_last:
        parts.pop()
    content = tuple(parts)
    return reply if content == reply.content else reply.model_copy(update={"content": content})


def _sendable_call(call: ToolCall, rules: HistoryRules, used_ids: set[str]) -> ToolCall:
    """Return a call with a valid name and a valid, unique id, and add the id to `used_ids`.

    Stored ids can be another vendor's, hold punctuation, or repeat in every turn. And a model can
    make up any name for a tool, even one that its vendor refuses to read back.
    """
    name, call_id = _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed", call.id
    while call_id in used_ids or not rules.call_id.fullmatch(call_id):
        call_id = sha256(f"{len(used_ids)}:{call_id}".encode()).hexdigest()[:9]
    used_ids.add(call_id)
    if (call_id, name) == (call.id, call.name):
        return call
    return call.model_copy(update={"id": call_id, "name": name})
