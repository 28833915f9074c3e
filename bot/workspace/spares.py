"""Spares: ready copies of each active prepared environment, so that no thread waits for a copy.

A spare is only ever copied from the environment. A session's folders never become one, because a
checkpoint does not hold all that a session can leave in them, such as extended attributes.

Each spare is a folder in its environment's `spares/`. Whoever takes or discards one renames it
first, so several processes can share them.
"""

import errno
import logging
import secrets
import time
from contextlib import suppress
from pathlib import Path

import anyio

from bot.disk import erase, file_lock, mount_id
from bot.problem import Problem
from bot.workspace.checkpointer import Checkpointer, Template
from bot.workspace.environments import Environment, present_template
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.usage import DiskSpace

log = logging.getLogger(__name__)

_QUIET_SECONDS = 2
_CHECK_SECONDS = 60
_SHARE_OF_FREE_SPACE = 1 / 4
"""The most that one environment's spares may take of the room that the disk has without them."""


class Spares:
    """Hands out, makes and discards the spares of one data folder."""

    def __init__(self, environments: Path, count: int, keep_free: int) -> None:
        self._environments = environments
        self._count = count
        self._keep_free = keep_free
        self.disk_limit: int | None = None
        """The most that may be on the disk, if that is less than its size, as in a pod."""
        self._wanted: dict[Path, Environment] = {}
        """The environments for which this process makes spares, by their folders."""
        self._last_taken = 0.0
        self._taken: anyio.Event | None = None

    def take(self, environment: Environment, checkpointer: Checkpointer) -> bool:
        """Move a spare to the checkpointer's empty root, and return whether one was ready."""
        if not (self._count and (template := present_template(environment.root))):
            return False
        self.keep_for(environment)
        for spare in _ready(environment.root, template):
            try:
                checkpointer.take_spare(spare, template.checkpoint)
                return True
            except FileNotFoundError:  # another process was first
                continue
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                log.warning("No spares are kept: workspaces are not on the environments' mount.")
                self._count = 0
                break
        return False

    def keep_for(self, environment: Environment) -> None:
        """Count the environment as used now, so that `maintain` makes spares of it."""
        with suppress(OSError):  # the disk is full, so there is no room for a spare either
            _use_stamp(environment.root).parent.mkdir(exist_ok=True)
            _use_stamp(environment.root).touch()
        self._wanted[environment.root] = environment
        self._last_taken = anyio.current_time()
        if self._taken:
            self._taken.set()

    async def maintain(self, active_seconds: float) -> None:
        """Keep spares for the environments that were used within that time, until cancelled."""
        while True:
            self._taken = anyio.Event()
            for folder in list(self._environments.glob("*/spares")):
                try:
                    async with file_lock(spares_lock(folder.parent)):
                        await self._tend(folder.parent, active_seconds)
                except (Problem, OSError) as error:
                    self._wanted.pop(folder.parent, None)
                    log.warning("No spare copy of %s is made for now: %s", folder.parent, error)
            with anyio.move_on_after(min(_CHECK_SECONDS, active_seconds)):
                await self._taken.wait()

    async def discard_one(self) -> bool:
        """Free the room of one spare, if there is any. None is made until the next use."""
        self._wanted.clear()
        for spare in list(self._environments.glob("*/spares/ready-*")):
            with suppress(OSError):
                await _discard(spare)
                return True
        return False

    async def _tend(self, root: Path, active_seconds: float) -> None:
        """Discard an environment's spares that are of no use, and make those that it lacks."""
        stamp, template = _use_stamp(root), present_template(root)
        is_active = stamp.exists() and time.time() - stamp.stat().st_mtime < active_seconds
        useful = _ready(root, template)[: self._count] if template and is_active else []
        for spare in set(root.glob("spares/*-*")) - set(useful):
            with suppress(FileNotFoundError):
                await _discard(spare)
        while template and is_active and len(_ready(root, template)) < self._count:
            await self._wait_for_quiet()
            if not (root in self._wanted and await self._make(self._wanted[root], template)):
                return

    async def _wait_for_quiet(self) -> None:
        """Wait until no thread has needed new files for a moment."""
        while anyio.current_time() < (quiet := self._last_taken + _QUIET_SECONDS):
            await anyio.sleep_until(quiet)

    async def _make(self, environment: Environment, template: Template) -> bool:
        """Make one spare, and return whether that was possible.

        It takes no lock, so that no thread waits for a copy at the lowest priority. If the
        environment is renewed meanwhile, the copy is thrown away.
        """
        root, draft = environment.root, environment.root / f"spares/draft-{secrets.token_hex(4)}"
        if present_template(root) != template or not await self._has_room(environment, template):
            return False
        draft.mkdir()
        try:
            await environment.checkpointer(template.start, draft).copy(
                root, template, is_spare=True
            )
        except SandboxEnded:
            await erase(draft)
            if present_template(root) == template:
                raise
            return False
        if present_template(root) != template:
            await erase(draft)
            return False
        draft.rename(draft.with_name(_prefix(root, template) + secrets.token_hex(4)))
        return True

    async def _has_room(self, environment: Environment, template: Template) -> bool:
        size = await environment.checkpointer(template.start).measure()
        space = DiskSpace.at(environment.root, self._keep_free)
        held = len(_ready(environment.root, template))
        if self.disk_limit:
            space = space._replace(free=min(space.free, self.disk_limit - size * held))
        return fits(size, held, space)


def fits(size: int, held: int, space: DiskSpace) -> bool:
    """Return whether the disk has room for one more spare of this size, beside `held` others."""
    taken = size * held
    return not space.is_short and taken + size <= (space.free + taken) * _SHARE_OF_FREE_SPACE


def _prefix(root: Path, template: Template) -> str:
    """Return how the names of good spares start. They are not synced, so a reboot outdates them."""
    return f"ready-{template.checkpoint}-{mount_id(root)}-"


def _ready(root: Path, template: Template) -> list[Path]:
    return sorted(root.glob(f"spares/{_prefix(root, template)}*"))


def spares_lock(root: Path) -> Path:
    """Return the lock under which an environment's spares are made and tidied."""
    return root / "spares/lock"


def _use_stamp(root: Path) -> Path:
    return root / "spares/used"


async def _discard(spare: Path) -> None:
    """Delete a spare, or raise `FileNotFoundError` if it has been taken."""
    discarded = spare.rename(spare.with_name(f"discarded-{secrets.token_hex(4)}"))
    with suppress(FileNotFoundError):  # `_tend` has taken it for a leftover, and deletes it too
        await erase(discarded)
