"""Idle threads fill the data folder's disk."""

import pytest

from tests.disks import needs_loop_devices
from tests.scenarios.team import SHOP_TABLE, bash, one_platform

pytestmark = [needs_loop_devices, one_platform, pytest.mark.slow]


@pytest.mark.parametrize(
    ("megabytes", "command"),
    [(20, "true"), (48, "sleep 600 &")],
    ids=["to below the reserve", "past the last byte, with servers running"],
)
async def test_saved_workspaces_make_room_for_new_threads(disk, team, megabytes, command):
    """The disk has 220 MB, of which 22 are the reserve. A checkpoint takes hardly any."""
    setup = f'setup = "yes | head -c {megabytes}M > ~/installed"\n'
    await team.start(repos=f"{SHOP_TABLE}{setup}")
    threads = []
    for number in range(220 // megabytes + 1):
        team.model.script(bash(f"echo {number} > mine; wc -c < ~/installed; {command}"))
        threads.append(await team.answered(f"thread {number}"))
        assert team.model.requests[-1].results == [f"{megabytes << 20}\n"]
    assert len(team.bot.clones()) < len(threads)
    looked = await team.look(threads[0], 2, "cat mine; wc -c < ~/installed")
    assert looked.split() == ["0", str(megabytes << 20)]
