import pytest

from adapters.cli.deleting import delete
from adapters.cli.settings import load
from tests.scenarios.test_deleting import WORD, files_holding


async def note_and_fork(ada):
    await ada.say(f"$ echo {WORD} > menu")
    await ada.sees("answer 1")
    await ada.say("!fork 1")
    await ada.sees("Fork of answer 1")
    await ada.press("ctrl+n")
    await ada.say("!sh true")
    await ada.sees("answer 1")


def log_with_the_word(data_dir):
    [name] = files_holding(WORD, data_dir / "sessions")
    return data_dir / "sessions" / name


@pytest.mark.slow
async def test_a_session_is_gone_from_every_file_while_the_chat_is_open(terminal):
    data_dir = load().data_dir
    async with terminal.open() as ada:
        await note_and_fork(ada)
        await delete(load(), log_with_the_word(data_dir).stem)
        assert files_holding(WORD, data_dir) == []
    assert files_holding(WORD, data_dir) == []


@pytest.mark.slow
async def test_the_posts_of_a_session_with_a_damaged_log_go_too(terminal):
    data_dir = load().data_dir
    async with terminal.open() as ada:
        await note_and_fork(ada)
    log = log_with_the_word(data_dir)
    log.write_bytes(b"\0" * 20 + log.read_bytes()[20:])
    await delete(load(), log.stem)
    assert files_holding(WORD, data_dir) == []
