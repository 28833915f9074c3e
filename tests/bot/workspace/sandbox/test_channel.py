import anyio
import pytest

from bot.workspace.api import Printed
from bot.workspace.inside.protocol import encode_frame
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.channel import SandboxChannel


class ScriptedSandbox:
    """A sandbox that says the given bytes, a few at a time, and then nothing."""

    def __init__(self, said):
        self.said = said
        self.running = True

    async def receive(self):
        if not self.said:
            await anyio.sleep_forever()
        piece, self.said = self.said[:7], self.said[7:]
        return piece

    async def kill(self):
        self.running = False


async def test_replies_are_put_together_from_pieces():
    bodies = [b"a\nb\0", b"", b"c"]
    frames = [encode_frame({"type": "running", "skipped": 0}, body) for body in bodies]
    channel = SandboxChannel(ScriptedSandbox(b"".join(frames)))
    assert [(await channel.receive(Printed, max_wait=60)).body for _ in bodies] == bodies


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        (b"\xff not json\n", "garbled"),
        (b"x" * 10_000, "garbled"),
        (b'{"type": "done", "size": 99999999999}\n', "garbled"),
        (encode_frame({"type": "finished", "skipped": 0, "saved_path": "../other"}), "garbled"),
        (encode_frame({"type": "done"}), "wrong kind"),
        (encode_frame({"type": "host_call", "ticket": 1}), "wrong kind"),
        (b"", "too long"),
    ],
    ids=["not json", "endless header", "huge body", "bad path", "wrong kind", "call", "silence"],
)
async def test_a_bad_reply_kills_the_sandbox(said, reason):
    channel = SandboxChannel(ScriptedSandbox(said))
    with pytest.raises(SandboxEnded, match=reason):
        async with channel.turn():
            await channel.receive(Printed, max_wait=0.01)
    assert not channel.sandbox.running
