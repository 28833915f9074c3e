import stat

import pytest

from bot.problem import Problem
from bot.sessions.store import open_store
from tests.bot.sessions.samples import prompt, replayed_texts, reread


async def test_everyone_in_a_process_shares_one_log_that_is_up_to_date(store):
    session = store.create("main")
    reread(session).append("main", prompt("from elsewhere"))
    assert await store.open(session.id) is session
    assert replayed_texts(session) == ["from elsewhere"]


async def test_a_session_outlives_its_store(tmp_path):
    async with open_store(tmp_path / "data") as store:
        session = store.create("main")
        session.append("main", prompt("Hi."))
        await store.commit(session)
    async with open_store(tmp_path / "data") as store:
        assert replayed_texts(await store.open(session.id)) == ["Hi."]
    assert stat.S_IMODE((tmp_path / "data").stat().st_mode) == 0o700


async def test_a_missing_or_empty_log_is_reported(store, tmp_path):
    (tmp_path / "sessions" / "empty.jsonl").touch()
    for name in ("missing", "empty"):
        with pytest.raises(Problem, match="Restore it"):
            await store.open(name)


async def test_a_session_is_found_by_a_unique_start_of_its_name(store, tmp_path):
    for name in ("abc1", "abd2"):
        (tmp_path / "sessions" / f"{name}.jsonl").touch()
    assert store.resolve("abc") == store.resolve("abc1.jsonl") == "abc1"
    with pytest.raises(Problem, match="2 sessions"):
        store.resolve("ab")
    for name in ("x", "*", "../index.db"):
        with pytest.raises(Problem, match="no session"):
            store.resolve(name)


async def test_an_unusable_data_folder_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Problem, match="data_dir"):
        async with open_store(tmp_path / "file"):
            pass
