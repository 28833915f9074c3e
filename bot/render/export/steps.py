"""A tool call and its result, laid out for reading."""

import json
from dataclasses import replace

from pydantic import JsonValue

from bot.agent.messages import ToolCall, ToolResult
from bot.coding.calls import translated
from bot.render.export.account import Pane, Step
from bot.render.phrases import subject


def step_of(call: ToolCall) -> Step:
    call = translated(call)
    arguments = dict(call.arguments or {})
    path, panes = str(arguments.pop("path", "")), []
    match call.name, arguments:
        case "bash", {"command": str(command), **arguments}:
            panes = [Pane(command, "command.sh")]
        case "write", {"content": str(content), **arguments}:
            panes = [Pane(content, path)]
        case "edit", {"edits": list(edits), **arguments}:
            panes = [_edit(edit, path) for edit in edits]
    if path and path != subject(call):  # it was clipped there
        arguments = {"path": path, **arguments}
    return Step(
        call.name, subject(call), None, (*panes, *([_json(arguments)] if arguments else []))
    )


def with_result(step: Step, result: ToolResult) -> Step:
    panes = (*step.panes, Pane(result.content)) if result.content.strip() else step.panes
    return replace(step, ok=result.ok, panes=panes, images=result.images)


def _edit(edit: JsonValue, path: str) -> Pane:
    match edit:
        case {"oldText": str(old), "newText": str(new)}:
            return Pane("\n".join([*_marked("-", old), *_marked("+", new)]), path, is_diff=True)
    return _json(edit)


def _marked(sign: str, text: str) -> list[str]:
    return [sign + line for line in text.removesuffix("\n").split("\n")] if text else []


def _json(value: JsonValue) -> Pane:
    return Pane(json.dumps(value, ensure_ascii=False), "arguments.json")
