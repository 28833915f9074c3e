"""Pages that are kept from frame to frame."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.discord.outgoing import DiscordDialect
from adapters.slack.outgoing import SlackDialect
from bot.agent import events
from bot.agent.messages import AssistantMessage, Text, ToolCall
from bot.render.posts import run_pages
from bot.render.text import streaming
from bot.render.text.markdown import parse_markdown
from bot.render.text.paging import paginate
from bot.render.view import Note, View
from tests.bot.render.texts import any_piece, may_name_a_language, repeated, traced
from tests.fuzz.seeded import seeded

SLACK, DISCORD = SlackDialect(), DiscordDialect()
SENTENCE = "A **long** sentence about `a b` and Ω, which goes on and on with plain words. "
HUGE = {
    "prose": ("", SENTENCE * 3 + "\n\n"),
    "list": ("", f"1. {SENTENCE}\n"),
    "code": ("```py\n", "    total = price * count  # Ω and a comment on it\n\n"),
    "lines": ("", "Ω and a line of words that has no markup in it at all\n"),
    "one line": ("", "Ω " + "plain words " * 30 + "`a b c` **d e** "),
    "one word": ("", "Ω語"),
    "one line of code": ("```\n", "ΩQUJD"),
    "table": ("|a|b|\n|-|-|\n", f"|Ω|{'wide ' * 40}|\n"),
    "indented code": ("", "    total = price * count  # Ω and a comment on it\n"),
    "quoted lines": ("", "> Ω and a line of words that has no markup in it at all\n"),
    "quoted prose": ("", f"> {SENTENCE}\n>\n"),
    "quoted code": ("> ```py\n", ">     total = price * count  # Ω and a comment on it\n"),
    "one quoted line": ("> ", "Ω plain words "),
    "lines of an item": ("7. Start\n", "   Ω and a line of words that has no markup in it\n"),
    "prose of an item": ("- Start\n\n", f"  {SENTENCE}\n\n"),
    "inner list": ("10. Start\n    - Within\n", f"      - {SENTENCE}\n"),
    "code of an item": ("1. ```py\n", "       total = price * count  # Ω and a comment\n"),
    "table of an item": ("- |a|b|\n  |-|-|\n", f"  |Ω|{'wide ' * 40}|\n"),
}


def pages(view, dialect=SLACK):
    return run_pages(view, dialect, run="run", asker="U1", now=0)


def texts_of(text, dialect=SLACK):
    return [page.text for page in pages(View(replies=[text]), dialect)]


def huge(kind, size):
    head, unit = HUGE[kind]
    return head + unit * (size // len(unit))


def small_windows(max_block):
    """So that a short text is cut many times."""
    patch = pytest.MonkeyPatch()
    patch.setattr(streaming, "FIRST_WINDOW", 32)
    patch.setattr(streaming, "MAX_BLOCK", max_block)
    return patch


@seeded(40)
@given(
    steps=st.lists(
        repeated(any_piece(), times=(1, 1, 30), runs=3)
        | st.sampled_from(["retry", "reply", "remark", "note", "dialect"]),
        min_size=2,
        max_size=10,
    ),
    outcome=st.sampled_from(["finished", "stopped", "failed"]),
)
def test_each_frame_has_the_pages_that_a_fresh_view_has(steps, outcome):
    view, dialect, call = View(), SLACK, ToolCall(id="a", name="bash", arguments={})
    patch = small_windows(128)
    try:
        for step in [*steps, "end"]:
            match step:
                case "retry":
                    item = events.Retry(attempt=2, max_attempts=5, delay_seconds=0, message="Cut")
                case "reply" | "remark":
                    parts = (Text(text="".join(view.deltas)), *[call] * (step == "remark"))
                    reply = AssistantMessage(content=parts, stop_reason="stop")
                    item = events.MessageEnd(message=reply)
                case "note" | "dialect":
                    item, dialect = Note(step), DISCORD if step == "dialect" else dialect
                case "end":
                    view.error = "It broke." if outcome == "failed" else None
                    item = events.AgentEnd(outcome=outcome)
                case _:
                    item = events.MessageDelta(delta=step)
            view.fold(item, 0)
            assert pages(view, dialect) == pages(replace(view, page_cache=None), dialect)
    finally:
        patch.undo()


@seeded(100)
@given(text=repeated(any_piece(), times=(1, 1, 1, 4), runs=25))
def test_cuts_between_blocks_change_nothing(text):
    patch = small_windows(10**6)
    try:
        parser = streaming.IncrementalParser()
        assert [*parser.new_final_blocks(text), *parser.open_blocks(text)] == parse_markdown(text)
    finally:
        patch.undo()


@seeded(60)
@given(text=repeated(any_piece(), times=(1, 1, 40)))
def test_cuts_within_blocks_lose_nothing(text):
    patch = small_windows(128)
    try:
        shown = iter(traced("".join(texts_of(text))))
    finally:
        patch.undo()
    if not may_name_a_language(text):
        assert all(character in shown for character in traced(text))


@pytest.mark.parametrize("kind", [k for k in HUGE if not k.startswith(("one ", "table"))])
def test_a_huge_text_has_the_pages_that_it_would_have_if_read_whole(kind):
    text = huge(kind, 35_000) + "end"
    assert texts_of(text, DISCORD) == paginate(parse_markdown(text), DISCORD)


@pytest.mark.parametrize("kind", ["one quoted line", "table of an item"])
def test_a_cut_within_a_line_or_a_table_keeps_its_form(kind):
    opening = "> " if "quoted" in kind else "```\n"
    assert all(text.startswith(opening) for text in texts_of(huge(kind, 35_000))[1:])


def test_a_huge_line_is_cut_outside_its_markup():
    text = huge("one line", 35_000)
    shown = " ".join(texts_of(text, DISCORD))
    assert re.sub("[`*]", "", shown).split() == re.sub("[`*]", "", text).split()


@pytest.mark.parametrize("kind", HUGE)
def test_a_frame_reads_only_the_end_of_a_huge_text(kind, monkeypatch):
    text, read = huge(kind, 40_000), []
    view = View(deltas=[text])
    before = pages(view)
    assert sum(page.text.count("Ω") for page in before) == text.count("Ω")

    def parse(source, number):
        read.append(len(source))
        return parse_markdown(source, number)

    monkeypatch.setattr(streaming, "parse_markdown", parse)
    assert pages(view) == before and read == []
    view.fold(events.MessageDelta(delta="more"), 0)
    assert "more" in pages(view)[-1].text
    assert sum(read) < (2100 if kind in ("prose", "list") else 17_000)
