"""A plain "stop", and the versions of a message in any order."""

from datetime import UTC, datetime
from itertools import permutations

import pytest

from bot.chat.events import DeletionEvent, EditEvent, MessageEvent, Person, Place
from bot.chat.intake import MessageVersions
from bot.chat.routing import says_stop

PLACE = Place("channel", "thread")


def message(text, kind=MessageEvent, **more):
    return kind(
        place=PLACE, author=Person("U1", "Ada"), reply_ephemeral=None, post="1", text=text, **more
    )


def edit(text, second):
    return message(text, EditEvent, edited=datetime.fromtimestamp(second, UTC))


@pytest.mark.parametrize(
    "text",
    [
        *("stop", "Stop!", "STOP.", " stop… ", "*stop*", "_stop_", "stop 🛑", ", stop"),
        *("cancel", "Cancel that", "abort", "please stop", "No, stop it now!", "stop stop stop"),
        "stop @forkbot",
    ],
)
def test_these_only_say_stop(text):
    assert says_stop(message(text, to_bot=True))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "stop?",
        "don't stop",
        "stop the server",
        "stop.py",
        "stopped",
        "stop\nand use tabs",
        "no",
    ],
)
def test_these_say_more_than_stop(text):
    assert not says_stop(message(text, to_bot=True))


def test_a_stop_for_someone_else_is_not_for_the_bot():
    assert not says_stop(message("stop", to_other=True))
    assert not says_stop(message("stop @Bob"))


@pytest.mark.parametrize("edits", [*permutations([edit("b", 1), edit("c", 2), edit("d", 3)])])
def test_the_latest_edit_counts_in_whatever_order_they_come(edits):
    versions = MessageVersions()
    for each in edits:
        versions.note("origin", each)
    late = versions.latest("origin", message("a"))
    assert (type(late), late.text) == (MessageEvent, "d")
    assert {versions.latest("origin", each).text for each in edits} == {"d"}


def test_nothing_brings_a_deleted_message_back():
    versions = MessageVersions()
    versions.note("origin", DeletionEvent(PLACE, "1"))
    versions.note("origin", edit("b", 1))
    assert versions.latest("origin", message("a")) is None
    assert versions.latest("other", message("a")).text == "a"
