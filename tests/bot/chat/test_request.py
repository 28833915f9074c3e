import pytest

from bot.chat.access import Access
from bot.chat.events import MessageEvent, Person, Place
from bot.chat.job_records import JobSpec, ReloadInstructions
from bot.chat.request import Request

MESSAGE = MessageEvent(
    place=Place("C"), author=Person("U", "Alice"), post="1", text="hi", reply_ephemeral=None
)


async def test_a_new_session_goes_if_the_write_that_handles_its_first_event_is_lost(
    tmp_path, server, branches
):
    request = Request(
        event=MESSAGE,
        thread=None,
        sender=server.sender,
        tasks=server.tasks,
        jobs=server.jobs,
        threads=None,
        branches=branches,
        access=Access(),
        forges=None,
    )
    with pytest.raises(ZeroDivisionError), request.transaction():
        request.enqueue(ReloadInstructions())
        raise ZeroDivisionError
    assert request.branch().log.path.exists()
    await request.abandon()
    assert server.jobs.active(None, JobSpec) == [] and [*tmp_path.glob("data/sessions/*")] == []
