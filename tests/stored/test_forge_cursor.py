from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from shutil import copytree

import pytest

from bot.branches.settings import RepoSettings
from bot.chat.forge_triggers.cursor import CursorFile
from bot.chat.forge_triggers.triggers import triggers_in
from bot.forge.items import ForgeEvent
from bot.problem import Problem

SHOP = "https://git.example.com/acme/shop"
NOON = datetime(2030, 1, 10, 12, tzinfo=UTC)
MENTION = ForgeEvent(
    key="comment:1",
    kind="comment",
    number=7,
    is_pull=True,
    author="carol",
    time=NOON,
    url="",
    text="@forkbot why?",
)


@pytest.fixture
def data(tmp_path):
    return copytree(Path(__file__).parent / "forge-cursor-1", tmp_path / "data")


async def test_the_stored_cursor_opens_and_knows_what_it_has_handled(data):
    cursor = await CursorFile(data, SHOP).load()
    assert (cursor.since, cursor.horizon) == (NOON, NOON - timedelta(1))
    assert [cursor.count_on(NOON.date() + timedelta(days)) for days in (0, 1)] == [2, 0]
    assert (cursor.trouble.reason, cursor.trouble.is_told) == ("The token has expired.", True)

    edited, new = (replace(MENTION, key=f"comment:{n}", is_edited=True) for n in (2, 3))
    assert cursor.unhandled([MENTION, edited, new]) == [new]
    [trigger] = triggers_in(MENTION, "forkbot", RepoSettings(url=SHOP))
    assert trigger.key in cursor.handled


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format": 1, "repo', "damaged"), ('{"format": 2}', "newer forkbot")]
)
async def test_a_file_that_cannot_be_read_is_left_as_it_is(data, text, cause):
    [path] = data.glob("inbox/forge/*.json")
    path.write_text(text)
    with pytest.raises(Problem, match=cause):
        await CursorFile(data, SHOP).load()
    assert path.read_text() == text
