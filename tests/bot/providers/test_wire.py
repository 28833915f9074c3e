"""What all formats share: reading arguments that are not quite JSON, and marking failures."""

import json

import pytest

from bot.agent.messages import ToolResult
from bot.providers import openai_chat
from bot.providers.wire import result_text

PATCH = "*** Begin Patch\n*** Delete File: a\n*** End Patch"


@pytest.mark.parametrize(
    ("raw", "arguments"),
    [
        ('{"content": "a\n\tb"}', {"content": "a\n\tb"}),
        (json.dumps('{"path": "a"}'), {"path": "a"}),
        (PATCH, {"input": PATCH}),
        ('{"content": "cut', None),
        ('{"content": "\\ud800"}', None),
        ('"ls"', None),
    ],
)
def test_arguments_are_read_if_their_meaning_is_plain(raw, arguments):
    assert openai_chat.reader().parse_arguments(raw) == arguments


@pytest.mark.parametrize(
    ("content", "sent"),
    [
        ("Cannot read a.", "Failed: Cannot read a."),
        ("3 passed\n\n[Exit code 1.]", "3 passed\n\n[Exit code 1.]\n[The call failed.]"),
    ],
)
def test_a_failure_is_marked_but_not_on_the_first_line_of_output(content, sent):
    assert result_text(ToolResult(tool_call_id="a", name="bash", ok=False, content=content)) == sent
