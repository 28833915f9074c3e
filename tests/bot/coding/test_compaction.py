import random

import pytest

from bot.agent.messages import AssistantMessage, Text, ToolCall, ToolResult, Usage, UserMessage
from bot.coding.compaction import ContextBudget, first_kept_index, summary_with_facts
from bot.coding.usage import message_tokens, request_tokens, text_tokens

BUDGET = ContextBudget(window=10_000, fixed=2000)


def words(tokens):
    return "word" * tokens


def prompt(text):
    return UserMessage(content=text)


def reply(text, usage=None):
    return AssistantMessage(content=(Text(text=text),), stop_reason="stop", usage=usage)


def tool_turns(tool, path="a", output="done", ok=True):
    call = ToolCall(id="same", name=tool, arguments={"path": path})
    result = ToolResult(tool_call_id="same", name=tool, ok=ok, content=output)
    return [AssistantMessage(content=(call,), stop_reason="tool_use"), result]


@pytest.mark.parametrize("seed", range(30))
def test_what_is_kept_starts_at_no_result_and_leaves_room_to_go_on(seed):
    rng, turns = random.Random(seed), []
    while sum(map(message_tokens, turns)) < BUDGET.free:
        text = words(rng.choice([5, 50, 500, 2000]))
        turns += rng.choice([[prompt(text), reply(text)], tool_turns("read", output=text)])
    cut = first_kept_index("", turns, BUDGET)
    assert 0 < cut < len(turns) and turns[cut].role != "tool"
    summary = summary_with_facts(words(BUDGET.summary * 3 // 2), turns[:cut], BUDGET)
    assert request_tokens(BUDGET.fixed, [prompt(summary), *turns[cut:]]) < BUDGET.nearly_full


def test_a_new_prompt_is_never_summarised_but_a_result_that_cannot_fit_is():
    past = [prompt("hello"), reply(words(3000))]
    assert first_kept_index("", [*past, prompt(words(6000))], BUDGET) == 2
    assert (
        first_kept_index(
            "", [*past, prompt("read it"), *tool_turns("read", output=words(3000))], BUDGET
        )
        == 3
    )
    assert (
        first_kept_index(
            "", [*past, prompt("read it"), *tool_turns("read", output=words(9000))], BUDGET
        )
        == 5
    )


def test_nothing_is_summarised_where_that_cannot_help():
    assert first_kept_index("", [], BUDGET) is None
    assert first_kept_index("short", [prompt(words(7000))], BUDGET) is None
    assert first_kept_index("", [prompt("hello"), reply("hi"), prompt(words(9000))], BUDGET) is None
    assert (
        first_kept_index("", [prompt("hello"), reply("hi")], ContextBudget(window=2100, fixed=2000))
        is None
    )


def test_a_summary_that_was_written_for_a_larger_window_is_itself_summarised():
    assert first_kept_index(words(7000), [prompt("go on")], BUDGET) == 0


def test_the_goal_the_latest_requests_and_the_files_do_not_depend_on_the_model():
    past = [
        prompt("[alice]\nport it to Python 3"),
        *tool_turns("read", "a.py"),
        *tool_turns("read", "b.py"),
    ]
    past += [
        *tool_turns("edit", "a.py"),
        *tool_turns("write", "denied.py", ok=False),
        *tool_turns("write", "c.py"),
    ]
    past += [prompt(f"[bob]\nwish {number}. {words(40)}") for number in range(100)]
    text = summary_with_facts("Useless.", past, BUDGET)
    assert text.index("[alice]\nport it") < text.index("wish 98.") < text.index("[bob]\nwish 99.")
    assert "wish 50." not in text and text_tokens(text) < BUDGET.prompts + 100
    assert text.endswith("Written or edited: c.py, a.py\nOnly read: b.py")


def test_the_vendors_count_is_believed_unless_it_is_too_small_to_be_true():
    def size(counted):
        usage = Usage(input_tokens=counted, output_tokens=10)
        return request_tokens(100, [prompt(words(1000)), reply("ok", usage), prompt(words(20))])

    assert (size(3000), size(500)) == (3000 + 10 + 24, 100 + 1004 + 5 + 24)


def test_a_prompt_that_steers_does_not_push_out_results_that_are_unread():
    turns = [
        prompt("hello"),
        reply(words(3000)),
        prompt("go"),
        *tool_turns("read", output=words(3000)),
    ]
    assert first_kept_index("", [*turns, prompt("thanks")], BUDGET) == 3
