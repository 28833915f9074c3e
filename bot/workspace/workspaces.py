"""The way in: every mirror, workspace and checkpoint in one data folder.

Finds the folders that nobody uses, syncs them, and frees what a session took.
"""

import hashlib
import time
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bot.problem import Problem
from bot.workspace.checkpoints import Folders
from bot.workspace.config import Notes, SandboxConfig
from bot.workspace.environments import Environment
from bot.workspace.files import FileReader
from bot.workspace.git.fetching import ShowCloning
from bot.workspace.git.mirror import Mirror, Start
from bot.workspace.git.remote import Login, Remote
from bot.workspace.host import UnsyncedMarker, erase, is_free
from bot.workspace.launcher import SandboxLauncher
from bot.workspace.proxy.rules import Resolve, look_up
from bot.workspace.push.publisher import Destination, Publisher
from bot.workspace.remedies import require_recent
from bot.workspace.sandbox import bubblewrap
from bot.workspace.sandbox.backend import WORKSPACE, Launch, Mount, SandboxSpec
from bot.workspace.sandbox.channel import Channel, RequestRefused
from bot.workspace.sandbox.rootfs import main_programs
from bot.workspace.settings import SandboxSettings
from bot.workspace.setup import SessionSetup
from bot.workspace.workspace import Workspace

_NO_SETTINGS = SandboxSettings()
_NO_OUTFIT = SandboxConfig()


class Workspaces:
    def __init__(
        self,
        data_dir: Path,
        hidden: Sequence[Path] = (),
        *,
        checkpoint_budget: int = 2 << 30,
        sandbox: SandboxSettings = _NO_SETTINGS,
        variables: Mapping[str, str] = {},
        resolve: Resolve = look_up,
        logins: Sequence[Login] = (),
    ) -> None:
        """No sandbox sees `hidden` or the data folder, even under a folder that it mounts.

        `variables` are the operator's. They name the upstream proxy and the CA bundle, and no
        sandbox gets them. Raises a `Problem` if those or the toolchains are unusable.
        """
        self._data_dir = data_dir.absolute()
        self._logins = logins
        self._checkpoint_budget = checkpoint_budget
        self._mirrors: dict[str, Mirror] = {}
        hidden = [self._data_dir, *hidden]
        self._launch: Launch = partial(bubblewrap.launch, hidden=hidden)
        self._outfitter = SandboxLauncher(sandbox, self._data_dir, variables, hidden, resolve)
        self.limits = self._outfitter.limits
        self.programs = main_programs(self._outfitter.toolchains)
        """Whether a sandbox has each of the common programs."""
        self.settings = sandbox

    async def check(self) -> None:
        """Run a real sandbox, and raise a `Problem` with the remedy if this host cannot."""
        await require_recent("bwrap")
        await require_recent("git")
        with TemporaryDirectory() as folder:
            plan = SandboxSpec("tool_server", [Mount(Path(folder), WORKSPACE)], ignores_modes=True)
            launch = self._outfitter.outfitted(self._launch, _NO_OUTFIT, Notes())
            async with Channel.for_a_while(launch, plan) as helper:
                try:
                    works = (await helper.run("git version", 30)).code == 0
                except RequestRefused:
                    works = False
        if not works:
            raise Problem(
                "The sandbox cannot run bash and git. It sees only the programs under /usr, "
                "so install both with the system's package manager."
            )

    async def fetch(
        self,
        url: str,
        ref: str | None,
        show: ShowCloning = lambda progress: None,
        tell: Callable[[str], None] | None = None,
    ) -> Start:
        """Update the mirror and pin a branch, a tag, a commit or `refs/pull/N/head`.

        None is the default branch. With `tell`, a remote that hangs or refuses gets one short
        try. The start then comes from the mirror, and `tell` hears how old that is.
        """
        return await self._mirror(url).fetch(ref, show, tell)

    async def refresh(self, url: str, pull: int | None = None) -> None:
        """Update the mirror now, with the head of a pull request if one is named."""
        await self._mirror(url).refresh(pull)

    async def held_in(self, url: str, commit: str, values: Collection[str]) -> set[str]:
        """Return the values that the files of a fetched commit hold."""
        return await self._mirror(url).held_in(commit, values)

    def shelf(self, url: str, commit: str) -> FileReader:
        """The files of a fetched commit."""
        return self._mirror(url).shelf(commit)

    def open(
        self,
        session: str,
        branch: str,
        url: str,
        start: Start,
        origin: str | None,
        outfit: SandboxConfig = _NO_OUTFIT,
    ) -> Workspace:
        """`origin` is the checkpoint that a fork starts from, or None for the session's start."""
        mirror, store = self._mirror(url), self._data_dir / "checkpoints" / f"{session}.git"
        beginning = SessionSetup(store / "start", branch, outfit, self._environment(mirror, outfit))
        folders = Folders(
            root=self._data_dir / "workspaces" / session / branch,
            store=store,
            mirror=mirror,
            start=start,
            origin=origin,
            begin=beginning.fill,
            start_checkpoint=beginning.checkpoint,
            launch=self._launch,
            budget=self._checkpoint_budget,
            limits=self._outfitter.limits,
        )
        return Workspace(folders, beginning, self._outfitter, outfit)

    def publisher(
        self,
        workspace: Workspace,
        destination: Destination,
        ours: Collection[str],
        secrets: Sequence[str],
    ) -> Publisher:
        """`ours` are the commits that the thread has pushed before, which alone it may rewrite."""
        folder = self._data_dir / "outboxes" / workspace.folders.store.stem
        remote = Remote(destination.push_url or destination.url, self._logins)
        mirror = self._mirror(destination.url)
        return Publisher(folder, workspace, mirror, remote, destination, ours, secrets)

    def _environment(self, mirror: Mirror, outfit: SandboxConfig) -> Environment | None:
        if outfit.setup is None:
            return None
        table = hashlib.sha256(outfit.setup.name.encode()).hexdigest()[:8]
        root = self._data_dir / "environments" / f"{mirror.id}-{table}"
        return Environment(root, mirror, self._launch, self._outfitter, outfit, outfit.setup)

    def _mirror(self, url: str) -> Mirror:
        if url not in self._mirrors:
            folder = self._data_dir / "mirrors"
            self._mirrors[url] = Mirror(folder, url, self._logins)
        return self._mirrors[url]


def idle_folders(data_dir: Path, seconds: float) -> list[tuple[str, str]]:
    """Return the session and name of each folder that has been idle for longer, oldest first."""
    idle = {root: _idle_seconds(root) for root in data_dir.glob("workspaces/*/*")}
    oldest_first = sorted(idle, key=idle.__getitem__, reverse=True)
    return [(root.parent.name, root.name) for root in oldest_first if idle[root] > seconds]


async def sync_idle_folders(data_dir: Path, seconds: float, in_use: Container[Path]) -> None:
    """Write the folders that have been idle for longer to the disk, so that a reboot keeps them.

    `in_use` are the folders of this process's sandboxes. Any process locks a session's log while
    it works in that session.
    """
    idle = []
    for root in {file.parent for file in data_dir.glob(f"workspaces/*/*/{UnsyncedMarker.PATTERN}")}:
        log = data_dir / "sessions" / f"{root.parent.name}.jsonl"
        if root not in in_use and _idle_seconds(root) >= seconds and log.exists() and is_free(log):
            idle.append(UnsyncedMarker(root))
    with suppress(OSError):  # they stay marked, which is safe
        await UnsyncedMarker.sync_and_remove(idle)


def _idle_seconds(root: Path) -> float:
    """Since the last fill or save, or since a fill or a removal began that a kill cut off."""
    for stamp in (root / "ready", root):
        with suppress(FileNotFoundError):
            return time.time() - stamp.stat().st_mtime
    return 0


async def delete_session(data_dir: Path, session: str) -> None:
    """Its sandboxes must have ended. The mirror stays, because other sessions borrow from it."""
    if session in ("", ".", "..") or "/" in session:
        raise Problem(f"`{session}` is not the id of a session.")
    folders = data_dir / "workspaces" / session
    try:
        for ready in list(folders.glob("*/ready")):
            ready.unlink()
        await erase(folders)
        await erase(data_dir / "outboxes" / session)
        for kind in ("checkpoints", "changes"):
            await erase(data_dir / kind / f"{session}.git")
    except OSError as error:
        raise Problem(
            f"Could not delete the files of session {session} ({error}). "
            "Check that nothing still runs in it, then try again."
        ) from None
