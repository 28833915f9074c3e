"""The way in: every mirror, workspace and checkpoint in one data folder."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bot.problem import Problem
from bot.workspace.checkpoints.folders import Folders
from bot.workspace.environments.prepared import Environment
from bot.workspace.environments.session_start import Beginning
from bot.workspace.gate.rules import Resolve, look_up
from bot.workspace.git.logins import Login
from bot.workspace.git.remote import Remote
from bot.workspace.mirrors.downloads import ShowCloning
from bot.workspace.mirrors.mirror import Mirror, Start
from bot.workspace.publishing.publisher import Destination, Publisher
from bot.workspace.remedies import require_recent
from bot.workspace.running.notes import Notes
from bot.workspace.running.outfit import Outfit
from bot.workspace.running.outfitter import Outfitter
from bot.workspace.sandbox import bubblewrap
from bot.workspace.sandbox.channel import Channel, Refused
from bot.workspace.sandbox.protocol import WORKSPACE, Launch, Mount, Plan
from bot.workspace.sandbox.toolchains import main_programs
from bot.workspace.settings import SandboxSettings
from bot.workspace.small_files import Shelf
from bot.workspace.workspace import Workspace

_NO_SETTINGS = SandboxSettings()
_NO_OUTFIT = Outfit()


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
        self._outfitter = Outfitter(sandbox, self._data_dir, variables, hidden, resolve)
        self.limits = self._outfitter.limits
        self.programs = main_programs(self._outfitter.toolchains)
        """Whether a sandbox has each of the common programs."""
        self.settings = sandbox

    async def check(self) -> None:
        """Run a real sandbox, and raise a `Problem` with the remedy if this host cannot."""
        await require_recent("bwrap")
        await require_recent("git")
        with TemporaryDirectory() as folder:
            plan = Plan("helper", [Mount(Path(folder), WORKSPACE)], ignores_modes=True)
            launch = self._outfitter.outfitted(self._launch, _NO_OUTFIT, Notes())
            async with Channel.for_a_while(launch, plan) as helper:
                try:
                    works = (await helper.run("git version", 30)).code == 0
                except Refused:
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

    def shelf(self, url: str, commit: str) -> Shelf:
        """The files of a fetched commit."""
        return self._mirror(url).shelf(commit)

    def open(
        self,
        session: str,
        branch: str,
        url: str,
        start: Start,
        origin: str | None,
        outfit: Outfit = _NO_OUTFIT,
    ) -> Workspace:
        """`origin` is the checkpoint that a fork starts from, or None for the session's start."""
        mirror, store = self._mirror(url), self._data_dir / "checkpoints" / f"{session}.git"
        beginning = Beginning(store / "start", branch, outfit, self._environment(mirror, outfit))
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

    def _environment(self, mirror: Mirror, outfit: Outfit) -> Environment | None:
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
