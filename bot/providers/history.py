"""From what happened to what a vendor accepts."""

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
from bot.providers.wire import ModelCapabilities, Rules

Shown = TypeVar("Shown", UserMessage, ToolResult)

_NOT_IN_A_NAME = re.compile(r"^[^A-Za-z_]|[^A-Za-z0-9_-]")
_NO_RESULT = "Interrupted, with no result. Check what happened before you repeat this call."
_NO_IMAGE = "[An image is left out here: it cannot be sent to this model.]"
_GO_ON = UserMessage(content="(Go on.)")
_RECEIVED = AssistantMessage(content=(Text(text="(Received.)"),), stop_reason="stop")


def sendable(messages: Sequence[Message], to: ModelCapabilities) -> list[Message]:
    """Leave out failed replies and what `to` cannot read, answer each call, and order the roles.

    Going on from a request only adds to it, which keeps caches warm and signatures valid.
    """
    history: list[Message] = []
    ids: set[str] = set()
    for message, results in _steps(messages):
        if isinstance(message, UserMessage):
            _add_prompt(history, _legible(message, to), to.rules)
            continue
        _hand_over(history)
        if reply := _readable(message, to, ids):
            history.append(reply)
            legible = [_legible(result, to) for result in results]
            _add_results(history, _answers(message.tool_calls, reply.tool_calls, legible), to.rules)
    _hand_over(history)
    return history


def _steps(
    messages: Sequence[Message],
) -> list[tuple[UserMessage | AssistantMessage, list[ToolResult]]]:
    steps: list[tuple[UserMessage | AssistantMessage, list[ToolResult]]] = []
    for message in messages:
        if not isinstance(message, ToolResult):
            steps.append((message, []))
        elif steps:
            steps[-1][1].append(message)
    return steps


def _hand_over(history: list[Message]) -> None:
    """A model speaks neither first nor twice in a row."""
    if not history or isinstance(history[-1], AssistantMessage):
        history.append(_GO_ON)


def _add_prompt(history: list[Message], prompt: UserMessage, rules: Rules) -> None:
    may_follow = {"tool": rules.user_after_results, "user": rules.user_after_user}
    if history and not may_follow.get(history[-1].role, True):
        history.append(_RECEIVED)
    history.append(prompt)


def _add_results(history: list[Message], results: list[ToolResult], rules: Rules) -> None:
    moved: list[Image] = []
    for result in results:
        if result.images and not (rules.images_in_results and result.ok):
            moved += result.images
            result = result.model_copy(update={"images": ()})
        history.append(result)
    if moved:
        prompt = UserMessage(content="[The images in the results above]", images=tuple(moved))
        _add_prompt(history, prompt, rules)


def _answers(
    stored: list[ToolCall], sent: list[ToolCall], results: list[ToolResult]
) -> list[ToolResult]:
    answers = []
    for before, call in zip(stored, sent, strict=True):
        result = next((each for each in results if each.tool_call_id == before.id), None)
        if result:
            results.remove(result)  # two calls may share an id
        answer = result or ToolResult.failed(call, _NO_RESULT)
        if (answer.tool_call_id, answer.name) != (call.id, call.name):
            answer = answer.model_copy(update={"tool_call_id": call.id, "name": call.name})
        answers.append(answer)
    return answers


def _legible(message: Shown, to: ModelCapabilities) -> Shown:
    if message.content.strip() and not message.images:
        return message
    images = tuple(image for image in message.images if to.sees(image, message))
    lines = [message.content] if message.content.strip() else []
    lines += [_NO_IMAGE] * (len(message.images) - len(images))
    content = "\n".join(lines) or ("(image)" if images else "(empty)")
    return message.model_copy(update={"content": content, "images": images})


def _readable(
    reply: AssistantMessage, to: ModelCapabilities, ids: set[str]
) -> AssistantMessage | None:
    if reply.stop_reason in ("error", "aborted", "refusal"):
        return None
    parts: list[Part] = []
    changed = False
    for part in reply.content:
        match part:
            case ToolCall():
                parts.append(call := _portable(part, to.rules, ids))
                changed |= call != part or call.arguments is None
            case Text() if part.text.strip():
                parts.append(part)
            case Text():
                changed |= bool(part.text)
            case Thinking() if to.signed(part, reply) and not (changed and to.rules.thinking_bound):
                parts.append(part)
    if all(isinstance(part, Thinking) for part in parts):
        return None
    while isinstance(parts[-1], Thinking) and not to.rules.thinking_last:
        parts.pop()
    content = tuple(parts)
    return reply if content == reply.content else reply.model_copy(update={"content": content})


def _portable(call: ToolCall, rules: Rules, taken: set[str]) -> ToolCall:
    """Ids can be another vendor's, hold punctuation, or repeat in every turn.

    And a model can make up any name for a tool, even one that its vendor refuses to read back.
    """
    name, call_id = _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed", call.id
    while call_id in taken or not rules.call_id.fullmatch(call_id):
        call_id = sha256(f"{len(taken)}:{call_id}".encode()).hexdigest()[:9]
    taken.add(call_id)
    if (call_id, name) == (call.id, call.name):
        return call
    return call.model_copy(update={"id": call_id, "name": name})
