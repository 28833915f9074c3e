"""Work that only one may do at a time, while those who wait see its progress and its result.

One run of a repository's `setup` command, in a sandbox that ends with it.

A repository's prepared environment: all that `setup` wrote on the default branch.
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
from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.checkpointer import Checkpointer, Template, shortened
from bot.workspace.config import Notes, SandboxConfig, SetupCommand, allow_everything
from bot.workspace.git.mirror import Mirror, Start
from bot.workspace.host import file_lock, mount_id, replace_text, sync_paths
from bot.workspace.launcher import SandboxLauncher
from bot.workspace.manifests import fingerprint
from bot.workspace.proxy.clients import explain_direct_connection
from bot.workspace.remedies import paths_named
from bot.workspace.sandbox.backend import Launch, SandboxEnded, SandboxLimits
from bot.workspace.sandbox.channel import Channel, Printed, RequestRefused, last_lines

Show = Callable[[str], None]

R = TypeVar("R", bound=Frozen)


class SingleFlight:
    """All of it goes through files in one folder, so it works across processes."""

    def __init__(self, folder: Path) -> None:
        self._lock = folder / "lock"
        self._progress = folder / "progress"
        self._result = folder / "result.json"

    @asynccontextmanager
    async def take(self, show: Show) -> AsyncIterator[Show]:
        """Yields a `show` that also reaches everyone who waits."""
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

        async with file_lock(self._lock, meanwhile=watch):
            self._progress.unlink(missing_ok=True)  # the last holder may have crashed
            try:
                yield show_all
            finally:
                self._progress.unlink(missing_ok=True)

    def result(self, kind: type[R]) -> R | None:
        try:
            return kind.model_validate_json(self._result.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    async def leave(self, result: Frozen) -> None:
        """Store the result so that it outlives a power cut."""
        replace_text(self._result, result.model_dump_json())
        await sync_paths(self._result, *self._result.parents[:3])

    def forget(self) -> None:
        self._result.unlink(missing_ok=True)


_PROGRESS_LINES = 5
_LOG_LINES = 15


class SetupFailed(Problem):
    """The text is masked, and goes on from "The repository's `setup` command"."""


async def run_setup(
    setup: SetupCommand,
    keeper: Checkpointer,
    outfitter: SandboxLauncher,
    outfit: SandboxConfig,
    show: Show,
) -> None:
    """It gets the variables and the hosts of `outfit`, and no others."""
    secrets, refusals = [*outfit.secrets, *setup.secrets], Notes()
    mask = Secrets(secrets).mask

    def progress(printed: Printed) -> None:
        show(last_lines(printed, secrets, _PROGRESS_LINES) or "…")

    show("Starting…")
    launch = outfitter.outfitted(keeper.launch, outfit, refusals)
    limits = outfitter.limits
    plan = keeper.plan_for_tools(limits, on_stop=lambda reason: None)
    async with Channel.for_a_while(launch, plan) as helper:
        try:
            printed = await helper.run(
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
    what = _failure(printed, setup, limits)
    log = last_lines(printed, secrets, _LOG_LINES)
    ending = f"The end of its log:\n```\n{log}\n```" if log else "It printed nothing."
    raise SetupFailed(mask("\n".join([f"{what} {ending}", *refusals.take()[:3]])))


def _failure(printed: Printed, setup: SetupCommand, limits: SandboxLimits) -> str:
    if printed.flooded:
        return f"was stopped: {limits.too_much_output}."
    if printed.outgrew_a_file:
        return f"was stopped: {limits.too_big_a_file}."
    if printed.code is None:
        return f"was stopped at its time limit of {setup.seconds:g} s."
    return f"failed with exit code {printed.code}."


class _Failure(Frozen):
    reason: str
    trial: str
    time: float


class _Attempt(Frozen):
    recipe: str
    manifests: str
    outcome: Template | _Failure
    mount: str = ""
    """The `mount_id` under which the folders were written. They are not synced to the disk."""


@dataclass(frozen=True)
class Environment:
    root: Path
    mirror: Mirror
    launch: Launch
    outfitter: SandboxLauncher
    outfit: SandboxConfig
    setup: SetupCommand

    @asynccontextmanager
    async def held(self, show: Show) -> AsyncIterator[tuple[Template, str]]:
        """The template and its manifests' fingerprint. Nobody renews it until the block ends.

        Raises `SetupFailed`.
        """
        async with AsyncExitStack() as holding:
            async with SingleFlight(self.root).take(show) as show_all:
                attempt = await self._up_to_date(show_all)
                await holding.enter_async_context(file_lock(self._copying, shared=True))
            if isinstance(attempt.outcome, _Failure):
                raise SetupFailed(attempt.outcome.reason)
            yield attempt.outcome, attempt.manifests

    @property
    def _copying(self) -> Path:
        return self.root / "copying.lock"

    async def _up_to_date(self, show: Show) -> _Attempt:
        turns, start = SingleFlight(self.root), await self.mirror.default()
        recipe = self._recipe()
        manifests = await fingerprint(self.mirror, start.commit, self.setup.command)
        last = turns.result(_Attempt)
        same = last and (last.recipe, last.manifests) == (recipe, manifests)
        mount = mount_id(self.root)
        usable = last if last and same and self._still_holds(last.outcome, start) else None
        if usable and usable.mount == mount:
            return usable

        outcome: Template | _Failure
        async with file_lock(self._copying):
            turns.forget()
            try:
                restored = usable and await self._restore(usable.outcome)
                outcome = restored or await self._make(start, show)
            except SetupFailed as failure:
                outcome = _Failure(reason=str(failure), trial=self._trial(start), time=time.time())
        attempt = _Attempt(recipe=recipe, manifests=manifests, outcome=outcome, mount=mount)
        await turns.leave(attempt)
        return attempt

    def _recipe(self) -> str:
        """Everything outside the repository that the result depends on."""
        setup, outfit = self.setup, self.outfit
        given = sorted(outfit.env.items()), sorted(setup.env), sorted(outfit.submodules)
        parts = setup.command, given, self.outfitter.describe()
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _trial(self, start: Start) -> str:
        """What may mend a failure, though it does not outdate a success."""
        parts = start.commit, sorted(self.setup.env.items())
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _still_holds(self, outcome: Template | _Failure, start: Start) -> bool:
        if isinstance(outcome, _Failure):
            is_recent = 0 <= time.time() - outcome.time < self.setup.retry_seconds
            return is_recent and outcome.trial == self._trial(start)
        pin = self.mirror.prepared / "refs/checkpoints" / outcome.checkpoint
        return all(path.exists() for path in (pin, self.root / "workspace", self.root / "home"))

    async def _restore(self, outcome: Template | _Failure) -> Template | None:
        """Write the folders again from their checkpoint, since a power cut may have damaged them.

        Returns None if `setup` has to run instead.
        """
        if isinstance(outcome, _Failure):
            return None
        keeper = Checkpointer(
            self.root, self.mirror.prepared, self.mirror, outcome.start, self.launch
        )
        try:
            await keeper.restore(outcome.checkpoint)
        except SandboxEnded:
            return None
        return outcome

    async def _make(self, start: Start, show: Show) -> Template:
        keeper = Checkpointer(self.root, self.mirror.prepared, self.mirror, start, self.launch)
        env = {**self.outfit.env, **self.setup.env}
        trusted = replace(self.outfit, env=env, permit=allow_everything)
        try:
            extras = await self.mirror.extras(start.commit, self.outfit.submodules)
            await keeper.clone(extras.submodules)
            # What the commit holds, such as an index's address in a lock file, is no secret.
            given = Secrets(self.setup.secrets).values
            secrets = [value for value in given if not await keeper.search([value])]
            await run_setup(self.setup, keeper, self.outfitter, trusted, show)
            show("Saving the result…")
            await self._refuse_leaks(keeper, secrets)
            keeper.store.mkdir(exist_ok=True)
            kept = await keeper.save()
        except BaseException:
            with anyio.CancelScope(shield=True):  # the folders may hold a secret
                await keeper.erase()
            raise
        return Template(checkpoint=kept.files, start=start, submodules=tuple(extras.submodules))

    async def _refuse_leaks(self, keeper: Checkpointer, secrets: list[str]) -> None:
        if secrets and (paths := await keeper.search(secrets)):
            mask = Secrets([*secrets, *self.outfit.secrets]).mask
            names = paths_named([shortened(mask(path)) for path in paths])
            raise SetupFailed(
                f"left a value of `setup_env` in {names}, so nothing of it was kept. "
                "Make it delete that before it ends."
            )
