import asyncio

from tests.bot.agent.scripted import user


async def failure(agent, prompt="Go."):
    """Run, and return the one line that says why the run failed."""
    assert await agent.run(user(prompt)) == "failed"
    [error] = agent.of("error")
    assert len(error.message.splitlines()) == 1
    assert len(error.message) < 700
    assert "sk-" not in "".join(event.model_dump_json() for event in agent.events)
    return error


class SkippingClock:
    """Moves the running event loop's clock ahead."""

    def __init__(self, monkeypatch):
        self.skipped = 0
        loop = asyncio.get_running_loop()
        real = loop.time
        monkeypatch.setattr(loop, "time", lambda: real() + self.skipped)

    def skip(self, seconds):
        self.skipped += seconds
