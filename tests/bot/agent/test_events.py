import json
import re
from pathlib import Path
from typing import get_args

import pytest
from pydantic import TypeAdapter, ValidationError

from bot.agent import events
from bot.agent.messages import (
    AssistantMessage,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)

EVENT = TypeAdapter(events.Event)
CALL = ToolCall(id="a", name="edit", arguments={"edits": [{"oldText": "é", "n": None}]})
REPLY = AssistantMessage(
    content=(
        Thinking(text="hm", opaque={"signature": "s"}),
        Text(text="Done\u2028now."),
        CALL,
        ToolCall(id="b", name="read", arguments=None),
    ),
    stop_reason="tool_use",
    usage=Usage(input_tokens=3),
)
SAMPLES = [
    events.AgentStart(),
    events.AgentEnd(outcome="stopped"),
    events.TurnStart(turn=1),
    events.TurnEnd(turn=1),
    events.MessageStart(role="user"),
    events.MessageDelta(delta="a\nb"),
    events.ThinkingDelta(delta="hm"),
    events.MessageEnd(message=REPLY),
    events.ToolExecutionStart(tool_call=CALL),
    events.ToolExecutionUpdate(tool_call_id="a", output="…"),
    events.ToolExecutionEnd(result=ToolResult.failed(CALL, "No.")),
    events.Retry(attempt=2, max_attempts=5, delay_seconds=0.5, message="Overloaded"),
    events.QueueUpdate(steering=("a",), follow_up=()),
    events.Error(message="No.", recoverable=True),
]
each_event = pytest.mark.parametrize("event", SAMPLES, ids=lambda event: event.type)


def test_the_contract_has_fourteen_events():
    members = get_args(get_args(events.Event)[0])
    assert len(members) == 14
    assert set(members) == {type(event) for event in SAMPLES}


@each_event
def test_an_event_survives_one_line_of_json(event):
    line = event.model_dump_json()
    assert "\n" not in line
    assert EVENT.validate_json(line) == event


@each_event
def test_an_event_can_be_neither_changed_nor_extended(event):
    with pytest.raises(ValidationError, match="frozen"):
        event.type = event.type
    with pytest.raises(ValidationError, match="extra_forbidden"):
        EVENT.validate_json(json.dumps(event.model_dump(mode="json") | {"more": 1}))


def test_half_a_surrogate_pair_cannot_enter_a_message():
    message = UserMessage(content="caf\udce9 é 🙂")
    assert json.loads(message.model_dump_json())["content"] == "caf\ufffd é 🙂"


def test_the_docs_list_every_event_and_field_and_show_valid_json():
    page = (Path(__file__).parents[3] / "docs/reference/events.md").read_text()
    for event in SAMPLES:
        [fields] = re.findall(rf"^\| `{event.type}` \|([^|]*)\|", page, re.MULTILINE)
        assert {"type", *re.findall(r"`(\w+)`", fields)} == set(type(event).model_fields)
    examples = re.findall(r'^\{"type".*', page, re.MULTILINE)
    assert examples
    assert [EVENT.validate_json(line).model_dump_json() for line in examples] == examples
