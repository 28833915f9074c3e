import asyncio
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bot.agent.messages import AssistantMessage, Text, Thinking, ToolCall, ToolResult, UserMessage
from bot.providers import anthropic, google, mistral, openai_chat, openai_responses
from bot.providers.history import sendable
from bot.providers.thinking import THINKING_LEVELS
from bot.providers.wire import ModelCapabilities
from tests.bot.agent.scripted import user
from tests.bot.providers.support import GIF, PNG
from tests.standins.model import APIS, Break, Call, Cut, CutCall, Fail, Say, Think

quick = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

texts = st.sampled_from(["", " \n", "words"])
ids = st.sampled_from(["a", "b", "", "functions.add:0", "x" * 70])
names = st.sampled_from(["echo", "", "multi_tool_use.parallel", "x" * 70])
parts = st.one_of(
    st.builds(Text, text=texts),
    st.builds(Thinking, text=texts, opaque=st.sampled_from([{}, {"signature": ""}])),
    st.builds(ToolCall, id=ids, name=names, arguments=st.sampled_from([None, {}, {"n": 1}])),
)
replies = st.builds(
    AssistantMessage,
    content=st.lists(parts, max_size=4),
    stop_reason=st.sampled_from(["tool_use", "stop", "length", "refusal", "error", "aborted"]),
    api=st.sampled_from(APIS),
    model=st.just("test-model"),
)
images = st.sampled_from([(), (), (PNG,), (GIF, PNG)])
results = st.builds(
    ToolResult, tool_call_id=ids, name=names, ok=st.booleans(), content=texts, images=images
)
prompts = st.builds(UserMessage, content=texts, images=images)
histories = st.lists(replies | results | prompts, max_size=10)
wires = st.sampled_from([anthropic, google, mistral, openai_chat, openai_responses])


def capabilities(wire):
    return ModelCapabilities("test", wire.API, "test-model", wire.rules("test-model"))


@quick
@given(history=histories)
async def test_no_stored_history_is_refused(server, connect, history):
    server.refused.clear()
    for api in APIS:
        assert await connect(api, messages=history).run() == "finished"
    assert server.refused == []


@settings(quick, max_examples=80)
@given(wire=wires, before=histories, reply=replies, after=histories)
def test_what_is_sent_only_grows(wire, before, reply, after):
    earlier = sendable(before, capabilities(wire))
    later = sendable([*before, reply, *after], capabilities(wire))
    assert later[: len(earlier)] == earlier


scripted_replies = st.sampled_from(
    [
        Say(Think("Hm."), "Two.", Call("echo", n=1), Call("echo", n=2)),
        Say(Think("Hm."), Call("no such.tool")),
        Say(Think("Hm."), "Done."),
        Say(Think("Hm."), stop="length"),
        Say(Think("Hm."), Call("echo", n=1), stop="length"),
        Say("No.", Call("echo", n=1), stop="refusal"),
        Say(Call("echo", n=1), Cut()),
        Say(Think("Hm."), "So", CutCall("echo", n=1)),
        Say(Think("Hm."), " ", Call("echo", n=1)),
        Say("So", Break()),
        Say(),
        Fail(400),
    ]
)
choices = st.tuples(st.sampled_from(APIS), st.sampled_from(THINKING_LEVELS))
runs = st.tuples(
    choices, st.lists(scripted_replies, max_size=3), st.integers(0, 25), st.integers(0, 25)
)
serials = count()  # the examples share one server, so each prompt needs a marker of its own


@quick
@given(runs=st.lists(runs, min_size=1, max_size=4))
async def test_a_thread_goes_on_after_any_stop_failure_crash_or_switch(server, connect, runs):
    server.refused.clear()
    history = []
    for (api, level), script, stop_at, crash_at in runs:
        agent = connect(api, thinking=level, messages=history)
        prompt = f"<{next(serials)}>"
        server.when(prompt, *script)
        saved = interrupt(agent, stop_at, crash_at)
        await agent.run(user(prompt))
        history = saved or agent.messages
    for api in APIS:
        server.when("Last.", Say("Done."))
        await connect(api, messages=history).run(user("Last."))
        assert server.requests[-1].prompts[-1] == "Last."
    assert server.refused == []


def interrupt(agent, stop_at, crash_at):
    """Stop at one event, and return what a crash at another would have left on disk."""
    numbers, saved = count(), []

    def listen(event):
        number = next(numbers)
        if number == crash_at:
            saved.extend(agent.messages)
        if number == stop_at:
            asyncio.get_running_loop().call_soon(agent.cancel)

    agent.subscribe(listen)
    return saved


async def test_the_model_is_told_which_calls_were_interrupted(server, connect, api):
    server.script(Say(Call("echo", n=1), Call("echo", n=2)))
    agent = connect(api)
    agent.on_first("tool_execution_end", agent.cancel)
    await agent.run(user("Go."))
    await agent.run(user("Again."))
    done, skipped = server.requests[-1].results
    assert done == "echo 1"
    assert "Interrupted" in skipped


async def test_a_run_goes_on_from_a_summary_and_calls_without_thinking(server, connect, api):
    server.script(Say(Think("Hm."), "So.", Call("echo", n=1)))
    first = connect(api, thinking="high", max_turns=1)
    await first.run(user("Go."))
    _, reply, result = first.messages
    bare = tuple(part for part in reply.content if not isinstance(part, Thinking))
    kept = [user("A summary."), reply.model_copy(update={"content": bare}), result]
    server.script(Say(Call("echo", n=2)))
    agent = connect(api, thinking="high", messages=kept)
    assert await agent.run() == "finished"
    await agent.run(user("More."))
    assert server.refused == []
    if api == "anthropic":  # a budget cannot come into force in the middle of a round of calls
        thinks = ["thinking" in request.body for request in server.requests]
        assert thinks == [True, False, False, True]


async def test_roles_alternate_for_a_model_whose_template_insists(server, connect):
    call = ToolCall(id="toolu_01", name="echo", arguments={})
    history = [user("A."), user("B."), AssistantMessage(content=(call,), stop_reason="tool_use")]
    await connect("openai-chat", "test/Devstral-Small", messages=history).run(user("C."))
    sent = server.requests[0].body["messages"][1:]
    assert [message["role"][0] for message in sent] == list("uauatau")
    assert len(sent[4]["tool_call_id"]) == 9


@pytest.mark.parametrize("mended", [" ", Call("no such.tool")])
async def test_thinking_after_a_part_that_had_to_be_mended_is_left_out(server, connect, mended):
    server.script(Say(Think("Before."), mended, Think("After."), Call("echo", n=1)))
    server.script(Say(Think("Next."), Call("echo", n=2)))
    assert await connect("anthropic").run(user("Go.")) == "finished"
    assert server.refused == []
    sent = server.requests[-1].text
    assert [word in sent for word in ("Before.", "After.", "Next.")] == [True, False, True]


def test_results_go_in_the_order_of_their_calls_and_strays_are_left_out():
    a, b, c = (ToolCall(id=name, name="echo", arguments={}) for name in "abc")
    reply = AssistantMessage(content=(a, b), stop_reason="tool_use")
    results = [ToolResult.failed(call, call.id) for call in (c, b, a)]
    sent = sendable([user("Go."), reply, *results], capabilities(anthropic))
    assert [result.content for result in sent[2:]] == ["a", "b"]


def test_no_reply_is_sent_that_ends_in_thinking():
    content = (Text(text="So"), Thinking(text="hm", opaque={"signature": "s"}))
    reply = AssistantMessage(
        content=content, stop_reason="length", api="anthropic", model="test-model"
    )
    assert sendable([user("Go."), reply], capabilities(anthropic))[1].content == content[:1]
