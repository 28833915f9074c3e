import pytest

from bot.branches.branch import Branch
from bot.chat.events import ChatEvent, Person, Place
from bot.chat.job_records import ReloadInstructions
from bot.chat.jobs import JobQueue, unfinished_jobs
from bot.sessions.entries import SessionInfo
from bot.sessions.log import SessionLog

ACT = ChatEvent(place=Place("C", "1"), author=Person("U", "Alice"), reply_ephemeral=None)


async def test_a_job_begins_once_it_is_on_disk_and_never_if_its_step_is_lost(tmp_path):
    log, begun = SessionLog(tmp_path / "session.jsonl"), []
    log.append("main", SessionInfo())
    branch = Branch(None, log, "main")
    duties = JobQueue("chat", lambda duty: begun.append(duty.name in log.path.read_text()))

    with pytest.raises(ZeroDivisionError), log.together():
        with log.together():
            duties.owe(branch, ACT, ReloadInstructions())
        raise ZeroDivisionError
    assert begun == [] and unfinished_jobs(branch) == {}

    with log.together():
        duties.owe(branch, ACT, ReloadInstructions())
        assert begun == []
    duties.owe(branch, ACT, ReloadInstructions())
    assert begun == [True, True]
