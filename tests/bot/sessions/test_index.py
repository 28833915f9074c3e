import asyncio
import sqlite3
from contextlib import closing

import pytest

from bot.sessions.entries import Label, Leaf
from bot.sessions.store import open_store
from tests.bot.sessions.samples import Bound, answer, prompt


async def fill(store, text="Fix the café login", thread="t1"):
    session = store.create("main")
    session.append("main", Label(label=text))
    session.append("main", prompt(text))
    point = session.append("main", answer("It was auth.py, NOT the clock."))
    session.append("fork", Leaf(parent_id=point.id))
    session.append("fork", Bound(thread=thread).as_entry())
    await store.commit(session)
    return session


async def found(store, search=""):
    return [summary.id for summary in await store.index.summaries(search)]


@pytest.fixture
async def closed(tmp_path):
    """Return a session in a store that nobody has open."""
    async with open_store(tmp_path) as store:
        return await fill(store)


async def test_it_lists_and_locates_what_was_committed(store):
    old, new = await fill(store), await fill(store, "Add search", "t2")
    listed = [(s.id, s.title, s.branches) for s in await store.index.summaries()]
    assert listed == [(new.id, "Add search", 2), (old.id, "Fix the café login", 2)]
    assert await store.index.locate(Bound, "t1") == (old.id, "fork")
    assert await store.index.locate(Bound, "t3") is None
    old.append("main", prompt("One more thing"))
    await store.commit(old)
    assert await found(store) == [old.id, new.id]
    before = await store.index.summaries()
    assert await store.index.rebuild() == 2
    assert await store.index.summaries() == before


async def test_search_takes_words_and_never_syntax(store):
    session = await fill(store)
    hits = ["LOGIN fix", "cafe", "auth.py", "NOT clock", '"login', "login*", "(login", "login -"]
    for search in [*hits, "login\x00", "login\udce9", " ", "^login"]:
        assert await found(store, search) == [session.id], search
    misses = ["logout", "login clock", "login OR x", "text:login", "NEAR(a b)", "'; DROP TABLE"]
    for search in [*misses, '"', "*", "\x00", "🙂", "%", "x " * 3000]:
        assert await found(store, search) == [], search


def delete(path):
    path.unlink()


def overwrite(path):
    path.write_bytes(b"not a database" * 500)


def truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


def spoil_later_pages(path):
    data = path.read_bytes()
    path.write_bytes(data[: 3 * 4096] + b"\xff" * (len(data) - 3 * 4096))


def change_version(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript("DROP TABLE records; PRAGMA user_version = 99")


@pytest.mark.parametrize("damage", [delete, overwrite, truncate, spoil_later_pages, change_version])
async def test_a_damaged_index_is_rebuilt(tmp_path, closed, damage):
    damage(tmp_path / "index.db")
    async with open_store(tmp_path) as store:
        assert await store.index.locate(Bound, "t1") == (closed.id, "fork")
        assert await found(store, "login") == [closed.id]


async def test_damage_that_only_a_search_touches_is_mended_too(tmp_path, closed):
    with closing(sqlite3.connect(tmp_path / "index.db")) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'words_content'")
    with (tmp_path / "index.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    async with open_store(tmp_path) as store:
        assert await found(store, "login") == [closed.id]


async def test_an_index_deleted_while_in_use_harms_neither_user(tmp_path, store):
    first = await fill(store)
    (tmp_path / "index.db").unlink()
    async with open_store(tmp_path) as other:
        assert await found(other) == [first.id]
        second = await fill(store)
        assert await found(store) == [second.id, first.id]
    async with open_store(tmp_path) as other:
        assert await found(other) == [second.id, first.id]


async def test_an_index_that_fell_behind_catches_up(tmp_path, closed):
    closed.append("main", prompt("uncommitted"))
    with closed.path.open("ab") as file:
        file.write(b'{"type": "mess')
    async with open_store(tmp_path) as store:
        assert await found(store, "uncommitted") == [closed.id]


async def test_it_forgets_what_the_logs_have_lost(tmp_path, closed):
    closed.path.write_bytes(b"".join(closed.path.read_bytes().splitlines(keepends=True)[:2]))
    async with open_store(tmp_path) as store:
        assert (await found(store), await found(store, "clock")) == ([closed.id], [])
    closed.path.unlink()
    async with open_store(tmp_path) as store:
        assert await found(store) == []


async def test_bad_files_do_not_hide_the_other_sessions(tmp_path, closed, caplog):
    (tmp_path / "sessions" / "bad.jsonl").write_text("nonsense\n")
    (tmp_path / "sessions" / "folder.jsonl").mkdir()
    (tmp_path / "sessions" / "link.jsonl").symlink_to("nowhere")
    async with open_store(tmp_path) as store:
        assert await found(store) == [closed.id]
    assert "bad.jsonl` is damaged" in caplog.text


async def test_many_can_start_on_a_new_folder_and_commit_at_once(tmp_path):
    async def work():
        async with open_store(tmp_path) as store:
            return await asyncio.gather(fill(store), fill(store))

    pairs = await asyncio.gather(*(work() for _ in range(6)))
    async with open_store(tmp_path) as store:
        assert set(await found(store, "login")) == {s.id for pair in pairs for s in pair}


async def test_a_search_gives_each_branch_in_scope_once_under_its_latest_title(store):
    near, far = await fill(store, thread="here:1"), await fill(store, thread="there:1")
    for session in (near, far):
        session.append("fork", answer("The clocks were wrong."))
        session.append("fork", answer("A clock, a clock, a clock."))
        session.append("fork", Label(label="First"))
        await store.commit(session)
    near.append("fork", Label(label="Second"))
    await store.commit(near)
    [hit] = await store.index.search("clock", Bound, "here:", 5)
    assert (hit.record.thread, hit.title) == ("here:1", "Second")
    assert hit.excerpt == "A clock, a clock, a clock."
    assert await store.index.search("clock", Bound, "%", 5) == []
    assert await store.index.search(" ", Bound, "here:", 5) == []
    assert [each.title for each in await store.index.summaries()] == ["Fix the café login"] * 2


async def test_a_word_is_found_in_a_script_without_spaces(store):
    session = await fill(store)
    session.append("fork", answer("ログイン画面でエラーが出ます"))
    await store.commit(session)
    [hit] = await store.index.search("エラー", Bound, "t", 5)
    assert hit.excerpt == "ログイン画面でエラーが出ます"
    assert await store.index.search("画ラ", Bound, "t", 5) == []
