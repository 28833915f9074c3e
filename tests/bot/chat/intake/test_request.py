from types import SimpleNamespace

import pytest

from bot.chat.access import Access
from bot.chat.context import Desk
from bot.chat.events import Person, Place, Said
from bot.chat.job_records import Reloading
from bot.chat.jobs import Duties
from bot.chat.request import Request
from bot.sessions.store import open_store

SAID = Said(place=Place("C"), author=Person("U", "Alice"), post="1", text="hi", whisper=None)


async def test_a_new_session_goes_if_the_step_that_concludes_its_first_act_is_lost(tmp_path):
    async with open_store(tmp_path) as store:
        services, begun = SimpleNamespace(store=store, data_dir=tmp_path, branches={}), []
        duties, platform = Duties("chat", begun.append), SimpleNamespace(name="chat")
        desk = Desk(platform, Access(), services, None, None, duties, None)
        request = Request(desk, None, SAID, here=None, duty=None)
        with pytest.raises(ZeroDivisionError), request.concluding():
            request.owe(Reloading())
            raise ZeroDivisionError
        assert request.branch().log.path.exists()
        await request.abandon()
    assert begun == [] and [*tmp_path.glob("sessions/*")] == []
