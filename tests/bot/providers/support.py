"""What the tests of providers share."""

import asyncio
from base64 import b64encode

from bot.agent.messages import Image
from bot.providers.history import sendable
from bot.providers.wire import ModelCapabilities, ModelRequest
from tests.bot.agent.scripted import user

# These hold just enough of an image for a vendor to know its type.
PNG = Image(media_type="image/png", data=b64encode(b"\x89PNG\r\n\x1a\none").decode())
OTHER_PNG = Image(media_type="image/png", data=b64encode(b"\x89PNG\r\n\x1a\ntwo").decode())
GIF = Image(media_type="image/gif", data=b64encode(b"GIF89a").decode())


def next_body(agent, model="test-model"):
    """Return the next request's body unsent, since the stand-in refuses foreign signatures."""
    wire = agent.provider.wire
    capabilities = ModelCapabilities(agent.provider.name, wire.API, model, wire.rules(model))
    return wire.body(ModelRequest(model, "", sendable(agent.messages, capabilities)))


async def run_to_failure(agent, prompt="Go."):
    """Run a prompt that must fail, and return its error, which must be short and hold no key."""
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
