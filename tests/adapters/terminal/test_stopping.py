import asyncio

from tests.standins.model import Say


async def test_the_word_stop_stops_a_run_and_is_a_prompt_when_nothing_runs(desk, model):
    desk.use(model)
    model.script(Say("Thinking ", asyncio.Event()), Say("Stop what?"))
    async with desk.open() as ada:
        await ada.say("Look")
        await ada.sees("Thinking")
        await ada.say("Stop!")
        await ada.sees("answer 1 · stopped")
        assert len(model.requests) == 1
        await ada.say("stop", until="Stop what?")
