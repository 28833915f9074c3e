import subprocess
import sys
from typing import get_args

import pytest

from bot.problem import Problem
from bot.sessions import entries
from bot.sessions.log import SessionLog
from tests.bot.sessions.samples import Bound, answer, prompt, replayed_texts, reread

HOLD_THE_LOCK = """
import pathlib, sys
from bot.sessions.entries import Label
from bot.sessions.log import SessionLog

session = SessionLog(pathlib.Path(sys.argv[1]))
with session.writing():
    session.append("main", Label(label="theirs"))
    print("locked", flush=True)
    sys.stdin.read()
"""

FILL_THE_DISK = """
import pathlib, resource, sys
from bot.problem import Problem
from bot.sessions.entries import Label
from bot.sessions.log import SessionLog

session = SessionLog(pathlib.Path(sys.argv[1]))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
with session.writing():
    try:
        session.append("main", Label(label="x" * 5000))
    except Problem as problem:
        print(problem)
    session.append("main", Label(label="fits"))
"""


def start(program, session, pytestconfig):
    command = [sys.executable, "-B", "-c", program, session.path]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=pytestconfig.rootpath)


def test_all_nine_types_come_back_as_they_were_written(session):
    first = session.append("main", answer("Hi."))
    more = [
        entries.ModelChange(model="a/b"),
        entries.ThinkingLevelChange(level="high"),
        entries.Compaction(summary="s", first_kept_id=first.id),
        entries.BranchSummary(summary="s", from_id=first.id),
        entries.Label(label="Title"),
        entries.Leaf(parent_id=first.id),
        Bound(thread="t").as_entry(),
    ]
    written = [first, *(session.append("main", entry) for entry in more)]
    stored = list(reread(session).tree.entries.values())
    assert stored[1:] == written
    assert tuple(map(type, stored)) == get_args(get_args(entries.Entry)[0])
    assert session.path.read_bytes().count(b"\n") == 9


def test_no_character_ends_a_line_early(session):
    text = "a\u2028b\u2029c\u0085d\re\nf\x00g\x0b\x0c\x1c🙂"
    session.append("main", prompt(text))
    session.append("main", prompt("half \ud83d"))
    assert replayed_texts(reread(session)) == [text, "half \ufffd"]


def test_a_last_line_torn_anywhere_is_dropped_by_the_next_writer(session):
    session.append("main", prompt("kept"))
    start = session.path.stat().st_size
    session.append("main", prompt("torn é"))
    data = session.path.read_bytes()
    for end in range(start, len(data) - 1):
        session.path.write_bytes(data[:end])
        survivor = reread(session)
        assert session.path.stat().st_size == end, "a reader must leave a writer's line alone"
        survivor.append("main", prompt("new"))
        assert replayed_texts(reread(session)) == ["kept", "new"]


def test_a_last_line_that_lacks_only_its_end_is_kept(session):
    session.append("main", prompt("whole"))
    session.path.write_bytes(session.path.read_bytes()[:-1])
    reread(session).append("main", prompt("new"))
    assert replayed_texts(reread(session)) == ["whole", "new"]


@pytest.mark.parametrize(
    "line",
    [
        b"not json",
        b"\xff\x00",
        b'{"type": "mystery"}',
        b'{"type": "label", "label": "orphan", "parent_id": "missing"}',
    ],
)
def test_damage_is_located_and_nothing_is_written_over_it(session, line):
    good = session.path.read_bytes()
    session.path.write_bytes(good + line + b"\n")
    for attempt in (lambda: reread(session), lambda: session.append("main", prompt("new"))):
        with pytest.raises(Problem, match=f"{session.id}.jsonl` is damaged at byte {len(good)}"):
            attempt()
    assert session.path.read_bytes() == good + line + b"\n"


def test_a_newer_format_asks_for_an_upgrade(session):
    session.path.write_text('{"type": "session_info", "format": 99, "novel": true}\n')
    with pytest.raises(Problem, match="Upgrade"):
        reread(session)


def test_an_entry_that_breaks_the_tree_never_reaches_the_file(session):
    entry = session.append("main", prompt("once"))
    for wrong in (entry, entries.Leaf(parent_id="missing")):
        with pytest.raises(ValueError, match=r"twice|missing"):
            session.append("main", wrong)
    assert replayed_texts(reread(session)) == ["once"]


def test_a_log_that_was_restored_or_removed_in_use_gets_no_orphans(session):
    backup = session.path.read_bytes()
    session.append("main", prompt("lost"))
    session.path.write_bytes(backup)
    with pytest.raises(Problem, match="shortened"):
        session.append("main", prompt("orphan"))
    assert session.path.read_bytes() == backup
    session.path.unlink()
    with pytest.raises(Problem, match="removed"):
        session.append("main", prompt("orphan"))
    assert not session.path.exists()


def test_one_process_writes_at_a_time_and_its_death_frees_the_log(session, pytestconfig):
    with start(HOLD_THE_LOCK, session, pytestconfig) as other:
        assert other.stdout.readline() == "locked\n"
        with pytest.raises(Problem, match="Another forkbot process"):
            session.append("main", prompt("too early"))
        theirs = [*reread(session).tree.path("main")][-1]
        other.kill()
    assert session.append("main", prompt("mine")).parent_id == theirs.id
    assert replayed_texts(reread(session)) == ["mine"]


def test_the_lock_lasts_until_its_last_holder_leaves(session):
    with session.writing():
        session.append("main", prompt("nested"))
        with pytest.raises(Problem, match="Another forkbot process"):
            reread(session).append("main", prompt("too early"))
    reread(session).append("main", prompt("in time"))


def test_a_full_disk_leaves_no_half_line(session, pytestconfig):
    with start(FILL_THE_DISK, session, pytestconfig) as other:
        assert "could not be saved" in other.stdout.read()
    assert [entry.label for entry in [*reread(session).tree.path("main")][1:]] == ["fits"]


def test_entries_that_go_together_are_all_kept_or_none(tmp_path):
    log = SessionLog(tmp_path / "one.jsonl")
    log.append("main", entries.SessionInfo())
    before = log.path.read_bytes()
    with pytest.raises(ZeroDivisionError), log.together():
        log.append("main", prompt("half"))
        assert log.path.read_bytes() == before
        raise ZeroDivisionError
    assert len(log.tree.entries) == 1
    with log.together():
        first, second = log.append("main", prompt("one")), log.append("main", prompt("two"))
    again = SessionLog(log.path)
    again.refresh()
    assert [*again.tree.path("main")][1:] == [first, second]

    whole = log.path.read_bytes()
    for cut in range(len(before) + 1, len(whole) - 1):
        log.path.write_bytes(whole[:cut])
        torn = SessionLog(log.path)
        torn.append("main", prompt("next"))
        assert len(torn.tree.entries) == 2
