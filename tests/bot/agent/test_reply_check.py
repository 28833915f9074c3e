"""A reply that is empty, or that writes a tool call as text, is no answer."""

import pytest

from bot.agent.messages import AssistantMessage, Thinking
from bot.agent.tools import Tool
from tests.bot.agent.scripted import Watched, calls, echo, says, user

TOOLS = (echo, Tool("bash", "Runs a command.", {"type": "object"}, echo.execute))
JSON = '{"name": "bash", "arguments": {"command": "ls"}}'
TAGGED = f"<tool_call>{JSON}</tool_call>"

EMPTY = [
    [AssistantMessage(content=(), stop_reason="stop")],
    [AssistantMessage(content=(), stop_reason="tool_use")],
    [AssistantMessage(content=(Thinking(text="Hm."),), stop_reason="stop")],
    says(" \n\t"),
    says("\u200b"),
    says("<think>\nI should look.\n</think>\n\n"),
    says("<think>I should look."),
]
WRITTEN_CALLS = [
    TAGGED,
    f"<tool_call>\n{JSON}\n</tool_call>\n<tool_call>\n{JSON}\n</tool_call>",
    f"<tool_call>\n{JSON}",
    '<tool_call>{"name":"bash",…}</tool_call>',
    '<tool_call>{"name": "run_shell", "arguments": {"command": "ls',
    '<tool_call>{"name": "write", "arguments": {"content": "```sh\nls\n```"}}</tool_call>',
    f"{JSON}\n</tool_call>",
    f"<think>Hm.</think>\n{TAGGED}",
    f"I'll look at `app.py` first.\n\n{TAGGED}",
    f"Ich sehe nach. {TAGGED}",
    f"Let me check the format of the file.\n{TAGGED}",
    f"{TAGGED}\nThe folder holds two files.",
    f"Let me run it.\n{TAGGED}\nI will wait for the result.",
    f"I need to see how the form is validated.\n{TAGGED}",
    f"I will list the example folder.\n{TAGGED}",
    f"Sure.\n{TAGGED}\nThis will list the files.",
    f"{TAGGED} Let me know.",
    f"```xml\n{TAGGED}\n```",
    "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>",
    "Looking.\n\n<function=bash>\n<parameter=command>ls</parameter>\n</function>",
    '<function=bash>{"command": "ls"}</function>',
    "<tool_call>bash\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>",
    '<function_calls>\n<invoke name="bash">\n</invoke>\n</function_calls>',
    '<minimax:tool_call>\n<invoke name="bash">\n</invoke>\n</minimax:tool_call>',
    f"<tools>\n{JSON}\n</tools>",
    f"[TOOL_CALLS] [{JSON}]",
    '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
    f"[TOOL_REQUEST]{JSON}[END_TOOL_REQUEST]",
    '<|python_tag|>{"name": "bash", "parameters": {"command": "ls"}}',
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>bash\n```json\n{}\n```",
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{}",
    '<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{"command": "ls"}',
    '<|tool_call>call:bash{command:<|"|>ls<|"|>}<tool_call|>',
    JSON,
    f"[{JSON}]",
    '{"arguments": {"command": "ls"}, "name": "bash"}',
    '{"type": "function", "name": "bash", "parameters": {"command": "ls"}}',
    f'{{"tool_calls": [{{"id": "1", "type": "function", "function": {JSON}}}]}}',
    f"```json\n{JSON}\n```",
    f"Let me list the files:\n\n```json\n{JSON}\n```",
    '[bash(command="ls")]',
    '```tool_code\nprint(default_api.bash(command="ls"))\n```',
]
ANSWERS = [
    "0",
    "{}",
    "Qwen wraps each call in <tool_call> and </tool_call>",
    "<tool_call> is the tag that Qwen uses.",
    f"{TAGGED} is what Qwen writes.",
    f"`{TAGGED}`",
    f"The parser now accepts `{TAGGED}`",
    f"The parser now accepts {TAGGED} as well.",
    f"Let me check: the parser accepts {TAGGED}, as you asked.",
    f"A Hermes call looks like this:\n\n{TAGGED}",
    f"The log has this line:\n\n```\n{TAGGED}\n```",
    f"The log has this line:\n\n~~~\n{TAGGED}\n~~~",
    f"The log has this line:\n\n> {TAGGED}",
    f"The log has this line:\n\n    {TAGGED}",
    f"The model wrote\n{TAGGED}\nand the server passed it on.",
    f"The model wrote\n{TAGGED}\nand the server passed it on [1]",
    f"```\n{TAGGED}\n```\nThat is the line that the parser missed.",
    f"Let me explain. The fixture holds:\n```json\n{JSON}\n```",
    f"Let me write an example:\n```json\n{JSON}\n```",
    f"<think>Shall I write {TAGGED}? No.</think>It is 4.",
    "<think> tags are stripped by the parser.",
    "Reasoning ends at </think>",
    "Qwen has <tool_call>{...}</tool_call>, and Mistral has [TOOL_CALLS][...]",
    '{"name": "shop", "arguments": {"port": 80}}',
    '{"name": "bash", "version": "5.2"}',
    '```python\nbash(command="ls")\nprint("done")\n```',
    "bash(1) has the details (see QUOTING)",
]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(reply, "empty") for reply in EMPTY] + [(says(text), "as text") for text in WRITTEN_CALLS],
)
async def test_the_model_is_asked_once_more_and_then_the_run_fails(reply, cause):
    agent = Watched(reply, reply, tools=TOOLS)
    assert await agent.run(user("Go.")) == "failed"
    [retry], [error] = agent.of("retry"), agent.of("error")
    assert cause in retry.message and cause in error.message
    assert [m.stop_reason for m in agent.messages if m.role == "assistant"] == ["error", "error"]


@pytest.mark.parametrize("text", ANSWERS)
async def test_an_answer_may_quote_or_discuss_a_call(text):
    agent = Watched(says(text), tools=TOOLS)
    assert await agent.run(user("Go.")) == "finished"
    assert agent.said == ["Go.", text]


async def test_each_lapse_in_a_run_gets_its_own_second_try():
    agent = Watched(says(TAGGED), calls("echo"), says(""), says("Done."), tools=TOOLS)
    assert await agent.run(user("Go.")) == "finished"
    assert len(agent.of("retry")) == 2 and agent.said[-1] == "Done."


async def test_a_follow_up_waits_for_the_second_try():
    agent = Watched(says(""), says("One."), says("Two."))
    agent.follow_up(user("Next."))
    assert await agent.run(user("Go.")) == "finished"
    assert agent.said[-3:] == ["One.", "Next.", "Two."]


async def test_the_last_turn_of_a_run_fails_with_the_cause():
    agent = Watched(says(""), max_turns=1)
    assert await agent.run(user("Go.")) == "failed"
    [error] = agent.of("error")
    assert "empty" in error.message
