"""`forkbot delete` leaves no byte of what was said."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.scenarios.team import bash
from tests.standins.model import Say

WORD = "zebrafish"


def files_holding(word, folder):
    """Return the files that contain a word. A running bot replaces some while they are read."""
    found = []
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with suppress(FileNotFoundError):
            if path.is_file() and word.encode() in path.read_bytes():
                found.append(str(path.relative_to(folder)))
    return found


@pytest.mark.slow
async def test_a_session_is_gone_from_every_file_while_the_bot_serves(team):
    await team.start()
    kept = await team.answered("keep the pelican")
    [other_log] = team.bot.data.glob("sessions/*")
    team.model.script(bash(f"echo {WORD} | tee notes ~/notes"), Say(f"Noted {WORD}."))
    thread = await team.answered(f"note {WORD}")
    await team.reply(thread, f"more {WORD}", files={"fish.txt": WORD.encode()})
    await team.answer(thread, 2)
    await team.jobs_done()
    await team.until(lambda: len(team.bot.recorded("checkpoint")) == 3)
    [log] = set(team.bot.data.glob("sessions/*")) - {other_log}
    assert "index.db-wal" in files_holding(WORD, team.bot.data)

    assert (await team.bot.run("delete", log.stem)).status == 0
    assert files_holding(WORD, team.bot.data) == []
    assert "prices.py" in await team.look(kept, 2, "ls")
    assert other_log.stem in (await team.bot.run("sessions", "--search", "pelican")).out
    await team.bot.shut_down()
    assert files_holding(WORD, team.bot.data) == []


@pytest.mark.slow
@pytest.mark.parametrize("team", ["slack"], indirect=True)
async def test_the_free_pages_of_the_index_are_cleared_too(team):
    """Many builds of SQLite do not overwrite what they free, as when search segments merge."""
    await team.start()
    await team.answered(f"note {WORD}")
    await team.bot.shut_down()
    with closing(sqlite3.connect(team.bot.data / "index.db", isolation_level=None)) as index:
        index.execute("PRAGMA secure_delete = OFF")
        index.execute("CREATE TABLE merged AS SELECT ?", [f"{WORD} " * 50_000])
        index.execute("DROP TABLE merged")
    [log] = team.bot.data.glob("sessions/*")
    await team.bot.run("delete", log.stem)
    assert files_holding(WORD, team.bot.data) == []
