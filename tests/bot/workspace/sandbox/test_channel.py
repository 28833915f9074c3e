import anyio
import pytest

from bot.workspace.inside.frames import encode
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.channel import Channel, Printed, Saved


class Scripted:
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
    frames = [encode({"type": "running", "skipped": 0}, body) for body in bodies]
    channel = Channel(Scripted(b"".join(frames)))
    assert [(await channel.receive(Printed, patience=60)).body for _ in bodies] == bodies


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        (b"\xff not json\n", "garbled"),
        (b"x" * 10_000, "garbled"),
        (b'{"type": "done", "size": 99999999999}\n', "garbled"),
        (encode({"type": "saved", "checkpoint": "../other"}), "garbled"),
        (encode({"type": "done"}), "wrong kind"),
        (encode({"type": "errand", "ticket": 1}), "wrong kind"),
        (b"", "too long"),
    ],
    ids=["not json", "endless header", "huge body", "bad id", "wrong kind", "errand", "silence"],
)
async def test_a_bad_reply_kills_the_sandbox(said, reason):
    channel = Channel(Scripted(said))
    with pytest.raises(SandboxEnded, match=reason):
        async with channel.turn():
            await channel.receive(Saved, patience=0.01)
    assert not channel.sandbox.running
