from tests.scenarios.test_schedules import make_due
from tests.standins.model import Say


async def test_a_time_that_passed_while_the_chat_was_closed_fires_when_it_opens(terminal, model):
    terminal.use(model)
    model.respond = lambda request: Say("Tea is made.")
    async with terminal.open() as ada:
        await ada.say("!schedule in 2 days -- make tea", until="is open")
    [file] = terminal.folder.rglob("schedules/*/*.json")
    make_due(file)
    async with terminal.open() as ada:
        await ada.until(lambda: not file.exists())
        assert len(ada.threads()) == 2  # with the row for a new thread
    assert len(model.requests) == 1
