"""A repository's prepared environment: all that `setup` wrote on the default branch.

It is built once, each new session starts from a copy, and it is renewed when the command, the
settings or the manifests change.
"""

import hashlib
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import anyio
from pydantic import ValidationError

from bot.agent.messages import Frozen
from bot.disk import file_lock, mount_id, replace_text, sync_paths
from bot.phrases import paths_named
from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.api import Printed, SandboxConfig, SetupCommand, StartPoint, Verdict
from bot.workspace.checkpointer import Checkpointer, Template, display_path
from bot.workspace.git.mirror import Mirror
from bot.workspace.launcher import ModelNotes, SandboxLauncher
from bot.workspace.manifests import fingerprint
from bot.workspace.proxy.clients import explain_direct_connection
from bot.workspace.proxy.hosts import ProxyRefusal
from bot.workspace.proxy.rules import Permit
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.channel import RequestRefused, SandboxChannel, last_lines

_PROGRESS_LINES = 5
_LOG_LINES = 15

Show = Callable[[str], None]
"""Gets the latest lines of output."""

R = TypeVar("R", bound=Frozen)


class SetupFailed(Problem):
    """`setup` failed. The text is masked, and continues "The repository's `setup` command"."""


class Failure(Frozen):
    """Why the last build failed, and what it was tried with."""

    reason: str
    trial: str
    time: float


class Attempt(Frozen):
    """The stored result of the last build, and the digests of what it depended on."""

    recipe: str
    manifests: str
    outcome: Template | Failure
    mount: str = ""
    """The `mount_id` under which the folders were written. They are not synced to the disk."""


class Environment:
    """The prepared folders of one `[repos]` table, which all processes share."""

    def __init__(
        self, root: Path, mirror: Mirror, config: SandboxConfig, runner: "SetupRunner"
    ) -> None:
        self.root = root
        self.runner = runner
        self.mirror = mirror
        self.config = config
        self._setup = runner.setup
        _, self._copying = environment_locks(root)

    @asynccontextmanager
    async def held(self, show: Show) -> AsyncIterator[tuple[Template, str]]:
        """Yield the up-to-date template and its manifests' fingerprint, or raise `SetupFailed`.

        Nobody renews the template until the block ends.
        """
        async with AsyncExitStack() as holding:
            async with SingleFlight(self.root).hold(show) as show_all:
                attempt = await self._up_to_date(show_all)
                await holding.enter_async_context(file_lock(self._copying, shared=True))
            if isinstance(attempt.outcome, Failure):
                raise SetupFailed(attempt.outcome.reason)
            yield attempt.outcome, attempt.manifests

    def checkpointer(self, start: StartPoint, root: Path | None = None) -> Checkpointer:
        """Return a checkpointer for the environment's own folders, or for a spare's at `root`."""
        mirror, launch = self.mirror, self.runner.launcher.launch
        return Checkpointer(root or self.root, mirror.prepared, mirror, start, launch)

    async def _up_to_date(self, show: Show) -> Attempt:
        flight, start = SingleFlight(self.root), await self.mirror.default()
        recipe = self._recipe()
        manifests = await fingerprint(self.mirror, start.commit, self._setup.command)
        last = flight.result(Attempt)
        same = last and (last.recipe, last.manifests) == (recipe, manifests)
        mount = mount_id(self.root)
        usable = last if last and same and self._still_holds(last.outcome, start) else None
        if usable and usable.mount == mount:
            return usable

        outcome: Template | Failure
        async with file_lock(self._copying):
            flight.forget()
            try:
                restored = usable and await self._restore(usable.outcome)
                outcome = restored or await self.build(start, show)
            except SetupFailed as failure:
                outcome = Failure(reason=str(failure), trial=self._trial(start), time=time.time())
        attempt = Attempt(recipe=recipe, manifests=manifests, outcome=outcome, mount=mount)
        await flight.store(attempt)
        return attempt

    def _recipe(self) -> str:
        """Return a digest of everything outside the repository that the result depends on."""
        setup, config = self._setup, self.config
        given = sorted(config.env.items()), sorted(setup.env), sorted(config.submodules)
        parts = setup.command, given, self._describe_machine()
        hosts = () if setup.hosts is None else (sorted(setup.hosts),)
        return hashlib.sha256(ascii((*parts, *hosts)).encode()).hexdigest()

    def _describe_machine(self) -> str:
        return self.runner.launcher.describe()

    def _has_folders(self) -> bool:
        return (self.root / "workspace").exists() and (self.root / "home").exists()

    async def permit(self, host: str) -> Verdict:
        """Judge an unlisted host for the build."""
        return "allow" if self._setup.hosts is None or host in self._setup.hosts else "deny"

    def _trial(self, start: StartPoint) -> str:
        """Return a digest of what may mend a failure, though it does not outdate a success."""
        parts = start.commit, sorted(self._setup.env.items())
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _still_holds(self, outcome: Template | Failure, start: StartPoint) -> bool:
        if isinstance(outcome, Failure):
            is_recent = 0 <= time.time() - outcome.time < self._setup.retry_seconds
            return is_recent and outcome.trial == self._trial(start)
        pin = self.mirror.prepared / "refs/checkpoints" / outcome.checkpoint
        return pin.exists() and self._has_folders()

    async def _restore(self, outcome: Template | Failure) -> Template | None:
        """Write the folders again from their checkpoint, since a power cut may have damaged them.

        Returns None if `setup` has to run instead.
        """
        if isinstance(outcome, Failure):
            return None
        checkpointer = self.checkpointer(outcome.start)
        try:
            await checkpointer.erase()
            await checkpointer.restore(outcome.checkpoint)
        except SandboxEnded:
            return None
        return outcome

    async def build(self, start: StartPoint, show: Show) -> Template:
        """Run `setup` on a fresh clone and save the result, or raise `SetupFailed`."""
        checkpointer = self.checkpointer(start)
        env = {**self.config.env, **self._setup.env}
        trusted = replace(self.config, env=env)
        try:
            extras = await self.mirror.extras(start.commit, self.config.submodules)
            await checkpointer.clone(extras.submodules)
            # What the commit holds, such as an index's address in a lock file, is no secret.
            given = Secrets(self._setup.secrets).values
            secrets = [value for value in given if not await checkpointer.search([value])]
            await self.runner.run(checkpointer, trusted, self.permit, show)
            show("Saving the result…")
            await self._refuse_leaks(checkpointer, secrets)
            saved = await checkpointer.save()
            await checkpointer.restore(saved.files)  # this only removes sockets
            has_leftovers = True
            with suppress(SandboxEnded):
                has_leftovers = await checkpointer.has_leftovers()
        except BaseException:
            with anyio.CancelScope(shield=True):  # the folders may hold a secret
                await checkpointer.erase()
            raise
        return Template(
            checkpoint=saved.files,
            start=start,
            submodules=tuple(extras.submodules),
            has_leftovers=has_leftovers,
        )

    async def _refuse_leaks(self, checkpointer: Checkpointer, secrets: list[str]) -> None:
        if secrets and (paths := await checkpointer.search(secrets)):
            mask = Secrets([*secrets, *self.config.secrets]).mask
            names = paths_named([display_path(mask(path)) for path in paths])
            raise SetupFailed(
                f"left a value of `setup_env` in {names}, so nothing of it was kept. "
                "Make it delete that before it ends."
            )


def environment_folder(data_dir: Path, mirror: Mirror, table: str) -> Path:
    """Return the folder of the environment for one table of the settings."""
    digest = hashlib.sha256(table.encode()).hexdigest()[:8]
    return data_dir / "environments" / f"{mirror.id}-{digest}"


def environment_locks(root: Path) -> tuple[Path, Path]:
    """Return the lock for building an environment, and the lock that those who copy it share."""
    return SingleFlight(root).lock, root / "copying.lock"


def present_template(root: Path) -> Template | None:
    """Return the template in an environment's folder, unless it is unfinished or damaged."""
    last = SingleFlight(root).result(Attempt)
    is_whole = last and last.mount == mount_id(root)
    return last.outcome if last and is_whole and isinstance(last.outcome, Template) else None


@dataclass(frozen=True)
class SetupRunner:
    """Runs one repository's `setup` command, in a sandbox that ends with it."""

    setup: SetupCommand
    launcher: SandboxLauncher
    on_refusal: Callable[[ProxyRefusal], None]

    async def run(
        self, checkpointer: Checkpointer, config: SandboxConfig, permit: Permit, show: Show
    ) -> None:
        """Run it in the checkpointer's folders, or raise `SetupFailed`.

        It gets the variables of `config`, and the hosts that `config` lists or `permit` allows.
        """
        setup, limits = self.setup, self.launcher.limits
        secrets, refusals = [*config.secrets, *setup.secrets], ModelNotes()
        mask = Secrets(secrets).mask

        def progress(printed: Printed) -> None:
            show(last_lines(printed, secrets, _PROGRESS_LINES) or "…")

        show("Starting…")
        checkpointer.unchanged.remove()
        launch = self.launcher.for_tools(config, refusals, permit, self.on_refusal)
        spec = checkpointer.tool_server_spec(limits, on_stop=lambda reason: None)
        async with SandboxChannel.temporary(launch, spec) as channel:
            try:
                printed = await channel.run(
                    setup.command,
                    setup.seconds,
                    max_output=limits.output,
                    secrets=secrets,
                    on_progress=progress,
                )
            except (RequestRefused, SandboxEnded) as error:
                raise SetupFailed(mask(f"could not be run to its end ({error}).")) from None
        if printed.code == 0:
            return

        if note := explain_direct_connection(printed.body):
            refusals.add(note)
        log = last_lines(printed, secrets, _LOG_LINES)
        ending = f"The end of its log:\n```\n{log}\n```" if log else "It printed nothing."
        lines = [f"{self._how_it_failed(printed)} {ending}", *refusals.take()[:3]]
        raise SetupFailed(mask("\n".join(lines)))

    def _how_it_failed(self, printed: Printed) -> str:
        if printed.flooded:
            return f"was stopped: {self.launcher.limits.too_much_output}."
        if printed.outgrew_a_file:
            return f"was stopped: {self.launcher.limits.too_big_a_file}."
        if printed.code is None:
            return f"was stopped at its time limit of {self.setup.seconds:g} s."
        return f"failed with exit code {printed.code}."


class SingleFlight:
    """Lets one caller at a time do a piece of work, while the others see its progress and result.

    All of that goes through files in one folder, so it works across processes.
    """

    def __init__(self, folder: Path) -> None:
        self.lock = folder / "lock"
        self._progress = folder / "progress"
        self._result = folder / "result.json"

    @asynccontextmanager
    async def hold(self, show: Show) -> AsyncIterator[Show]:
        """Wait for the turn, showing the holder's progress. Yield a `show` that reaches all."""
        seen = ""

        def watch() -> None:
            nonlocal seen
            with suppress(FileNotFoundError):
                if (text := self._progress.read_text("utf-8")) != seen:
                    show(seen := text)

        def show_all(text: str) -> None:
            show(text)
            with suppress(OSError):
                replace_text(self._progress, text)

        async with file_lock(self.lock, meanwhile=watch):
            self._progress.unlink(missing_ok=True)  # the last holder may have crashed
            try:
                yield show_all
            finally:
                self._progress.unlink(missing_ok=True)

    def result(self, kind: type[R]) -> R | None:
        """Return the stored result, or None if there is no readable one."""
        try:
            return kind.model_validate_json(self._result.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    async def store(self, result: Frozen) -> None:
        """Store the result so that it outlives a power cut."""
        replace_text(self._result, result.model_dump_json())
        await sync_paths(self._result, *self._result.parents[:3])

    def forget(self) -> None:
        self._result.unlink(missing_ok=True)
