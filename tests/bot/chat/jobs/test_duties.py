import pytest

from bot.branches.branch import Branch
from bot.chat.events import Act, Person, Place
from bot.chat.job_records import Reloading
from bot.chat.jobs import Duties, unsettled
from bot.sessions.entries import SessionInfo
from bot.sessions.log import SessionLog

ACT = Act(place=Place("C", "1"), author=Person("U", "Alice"), whisper=None)


async def test_a_job_begins_once_it_is_on_disk_and_never_if_its_step_is_lost(tmp_path):
    log, begun = SessionLog(tmp_path / "session.jsonl"), []
    log.append("main", SessionInfo())
    branch = Branch(None, log, "main")
    duties = Duties("chat", lambda duty: begun.append(duty.name in log.path.read_text()))

    with pytest.raises(ZeroDivisionError), log.together():
        with log.together():
            duties.owe(branch, ACT, Reloading())
        raise ZeroDivisionError
    assert begun == [] and unsettled(branch) == {}

    with log.together():
        duties.owe(branch, ACT, Reloading())
        assert begun == []
    duties.owe(branch, ACT, Reloading())
    assert begun == [True, True]
