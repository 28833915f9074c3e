import pytest

from adapters.slack.outgoing import SlackDialect
from bot.agent import events
from bot.agent.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from bot.coding.proof import CheckProgress, Proof
from bot.render.page import Button, Page
from bot.render.posts import run_pages
from bot.render.view import AnswerDetails, CheckState, View
from bot.workspace.api import Size

BUTTONS = (Button("Fork", "fork:entry"), Button("Undo", "undo:entry"))


def pages(*items, now=0, is_unattended=False):
    view = View(is_unattended=is_unattended)
    for item in items:
        view.fold(item, now if isinstance(item, events.AgentEnd) else 0)
    return run_pages(view, SlackDialect(), run="run", asker="U1", now=now)


def reply(text, *calls):
    content = (Text(text=text), *calls)
    return events.MessageEnd(message=AssistantMessage(content=content, stop_reason="stop"))


def step(command, *, said="", ok=True):
    call = ToolCall(id=command, name="bash", arguments={"command": command})
    result = ToolResult(tool_call_id=command, name="bash", ok=bool(ok), content="")
    end = [] if ok is None else [events.ToolExecutionEnd(result=result)]
    return [reply(said, call), events.ToolExecutionStart(tool_call=call), *end]


def end(outcome="finished", **figures):
    return [AnswerDetails(2, "entry", **figures), events.AgentEnd(outcome=outcome)]


def test_a_running_post_shows_the_latest_remark_the_last_steps_and_live_output():
    [page] = pages(
        *step("a", said="First."),
        *step("b"),
        *step("c", said="I'll run the tests."),
        *step("d", ok=False),
        *step("pytest -q", ok=None),
        events.ToolExecutionUpdate(tool_call_id="pytest -q", output="\x1b[31m..F\x1b[0m\n"),
        now=12,
    )
    assert page.text == (
        "I'll run the tests.\n\n✓ 2 earlier steps\n✓ bash `c`\n✗ bash `d`\n"
        "⏳ bash `pytest -q` · 10 s\n\n```\n..F\n```"
    )
    assert page.buttons == (Button("Stop", "stop:run"),)


def test_earlier_steps_get_no_tick_if_one_failed():
    [page] = pages(*step("a", ok=False), *step("b"), *step("c"), *step("d"), *step("e"))
    assert page.text.startswith("… 2 earlier steps, 1 failed\n")


def test_live_output_spends_no_line_on_an_empty_one():
    output = events.ToolExecutionUpdate(tool_call_id="a", output="..\n---\nRan 2\n\n\x1b[0m\nOK\n")
    [page] = pages(*step("a", ok=None), output)
    assert page.text.endswith("```\n---\nRan 2\nOK\n```")


def test_a_finished_post_drops_passing_remarks_but_keeps_what_has_substance():
    done = pages(
        *step("a", said="Hm."),
        *step("b", said="```\nx\n```"),
        reply("Done."),
        *end(seconds=41),
        now=41,
    )
    assert done == [Page("```\nx\n```\n\nDone.", "answer 2 · 2 steps · 41 s", BUTTONS)]


def test_a_remark_stays_if_the_model_says_nothing_after_it():
    [page] = pages(*step("a", said="Renamed it."), reply(""), *end())
    assert page.text == "Renamed it."


def test_a_run_of_over_a_minute_ends_with_a_post_that_mentions_the_asker():
    assert pages(reply("Done."), *end(seconds=61), now=61) == [
        Page("Done.", "answer 2 · 1 min 1 s", BUTTONS),
        Page("Answer 2 is ready.", mention="U1"),
    ]


def test_a_failure_keeps_the_text_so_far_and_mentions_the_asker_with_the_cause():
    error = events.Error(message="No <credit>.", recoverable=False)
    assert pages(reply("Half"), error, *end("failed")) == [
        Page("Half"),
        Page("⚠️ No &lt;credit&gt;.", "answer 2 · failed · 0 s", BUTTONS, mention="U1"),
    ]


def test_the_footer_has_the_size_of_the_change_and_the_cost():
    change = Size(files=2, added=14, removed=3)
    [page] = pages(reply("Done."), *end(seconds=41, costs=(0.061,), change=change))
    assert page.footer == "answer 2 · 2 files +14 −3 · 41 s · $0.06"
    assert [button.label for button in page.buttons] == ["Fork", "Diff", "Undo", "Pull request"]
    [page] = pages(reply("Done."), *end(seconds=41, costs=(None,)))
    assert page.footer == "answer 2 · 41 s · cost unknown"


@pytest.mark.parametrize("text", ["", " ", "```", "```diff\n```", "#", ">", "- "])
def test_text_that_shows_as_nothing_still_leaves_a_post_with_its_buttons(text):
    [running], [done] = pages(events.MessageDelta(delta=text)), pages(reply(text), *end())
    assert running.text and running.buttons and done.text and done.buttons == BUTTONS


def test_a_short_reply_to_someone_who_steered_is_kept():
    asked = events.MessageEnd(message=UserMessage(content="is it reversible?"))
    items = [asked, *step("a", said="Hm."), asked, *step("b", said="It is."), reply("Done.")]
    assert pages(*items, *end())[0].text == "It is.\n\nDone."


def test_nothing_to_report_hides_no_reply_to_someone_who_steered():
    asked = events.MessageEnd(message=UserMessage(content="how full is it?"))
    items = [*step("a"), asked, *step("b", said="At 40%."), reply("Nothing to report."), *end()]
    assert pages(*items, is_unattended=True)[0].text == "At 40%.\n\nNothing to report."


@pytest.mark.parametrize(
    "length", [0, 50, *range(SlackDialect.limit - 200, SlackDialect.limit, 40)]
)
def test_a_check_never_moves_the_page_that_mentions_the_asker(length):
    answer = [reply("word " * (length // 5)), *end()]
    proof = Proof(command="make", check="passed", removed_tests=("test_a",) * 5)
    running = CheckState(proof, CheckProgress("Checking", "make", 0, "x" * 99 + "\ny" * 2), "job")
    plain = pages(*answer, now=100)
    for state, words in (running, "Checking"), (CheckState(proof), "removes or renames"):
        shown = pages(*answer, state, now=100)
        assert [page.mention for page in shown[: len(plain)]] == [page.mention for page in plain]
        assert plain[-1].mention and sum(words in page.text for page in shown) == 1
