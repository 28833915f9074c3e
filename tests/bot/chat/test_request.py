from types import SimpleNamespace

import pytest

from bot.chat.access import Access
from bot.chat.context import ChatContext
from bot.chat.events import MessageEvent, Person, Place
from bot.chat.job_records import ReloadInstructions
from bot.chat.jobs import JobQueue
from bot.chat.request import Request
from bot.sessions.store import open_store

SAID = MessageEvent(
    place=Place("C"), author=Person("U", "Alice"), post="1", text="hi", reply_ephemeral=None
)


async def test_a_new_session_goes_if_the_step_that_concludes_its_first_act_is_lost(tmp_path):
    async with open_store(tmp_path) as store:
        services, begun = SimpleNamespace(store=store, data_dir=tmp_path, branches={}), []
        duties, platform = JobQueue("chat", begun.append), SimpleNamespace(name="chat")
        desk = ChatContext(platform, Access(), services, None, None, duties, None)
        request = Request(desk, None, SAID, here=None, duty=None)
        with pytest.raises(ZeroDivisionError), request.concluding():
            request.owe(ReloadInstructions())
            raise ZeroDivisionError
        assert request.branch().log.path.exists()
        await request.abandon()
    assert begun == [] and [*tmp_path.glob("sessions/*")] == []
