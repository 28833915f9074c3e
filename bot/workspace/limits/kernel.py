"""What the kernel does for the bot: a sandbox inherits all this from its first process."""

import os
import re
import resource
from contextlib import suppress
from pathlib import Path

from bot.workspace.limits.quotas import Limits

_NICENESS = 10
_FIRST_TO_GO = 1000
_COUNTS_BY_NAMESPACE = (5, 14)
"""An older kernel counts every process of the bot's user against one sandbox's limit."""


def restrain(process: int, limits: Limits) -> None:
    """Address space has no limit: sanitizers, JVMs and browsers reserve terabytes of it."""
    _lower(process, resource.RLIMIT_FSIZE, limits.disk)
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= _COUNTS_BY_NAMESPACE:
        # A little above, so that the watchdog sees the limit passed and can name it.
        _lower(process, resource.RLIMIT_NPROC, limits.processes + limits.processes // 4)
    niceness = os.getpriority(os.PRIO_PROCESS, process) + _NICENESS
    os.setpriority(os.PRIO_PGRP, process, niceness)
    _try_to_set(process, "oom_score_adj", _FIRST_TO_GO)


def demote_session(process: int) -> None:
    """A kernel that shares the CPU out by session heeds only this niceness, and rations changes."""
    _try_to_set(process, "autogroup", _NICENESS)


def _try_to_set(process: int, setting: str, value: int) -> None:
    with suppress(OSError):
        Path(f"/proc/{process}/{setting}").write_text(str(value))


def _lower(process: int, kind: int, most: int) -> None:
    soft, hard = (
        most if present == resource.RLIM_INFINITY else min(most, present)
        for present in resource.prlimit(process, kind)
    )
    resource.prlimit(process, kind, (soft, hard))
