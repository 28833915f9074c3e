"""Measures the disk that a second thread's checkpoint adds when it installs the same packages."""

from pathlib import Path

from bench.figures import Bounded, Report
from bench.project import DESCRIPTION, INSTALL, READ_PACKAGES, Command, ProjectBot, open_project


async def same_packages() -> Report:
    async with open_project() as arena:
        bot = await arena.ready(ProjectBot)
        used = [_bytes_outside_workspaces(bot.installed.data)]
        for _ in range(2):
            thread = await bot.run(Command(INSTALL) + READ_PACKAGES)
            used.append(_bytes_outside_workspaces(bot.installed.data))
        # A checkpoint that left the packages out would be small too, but its fork would lack them.
        await bot.run(READ_PACKAGES, "!fork Go on.", thread)
    first, second = used[1] - used[0], used[2] - used[1]
    return [
        Bounded("a second thread's checkpoint, of the first's", 100 * second / first, 5, "%"),
        f"the first added {first / 1e6:.1f} MB and the second {second / 1e6:.1f} MB",
        f"{DESCRIPTION}, and no setup",
    ]


def _bytes_outside_workspaces(data: Path) -> int:
    """Return the bytes allocated there. A file with several names counts once."""
    tops = [path for path in data.iterdir() if path.name != "workspaces"]
    found = (path.lstat() for top in tops for path in (top, *top.rglob("*")))
    return sum({status.st_ino: status.st_blocks * 512 for status in found}.values())
