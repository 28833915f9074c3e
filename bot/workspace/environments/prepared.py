"""A repository's prepared environment: all that `setup` wrote on the default branch."""

import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from bot.agent.messages import Frozen
from bot.secrets import Secrets
from bot.workspace.checkpoints.keeper import Keeper, Template, shortened
from bot.workspace.environments.manifests import fingerprint
from bot.workspace.environments.setup_command import SetupFailed, run_setup
from bot.workspace.environments.shared_work import Show, Turns
from bot.workspace.host.durability import mount_id
from bot.workspace.host.locks import file_lock
from bot.workspace.mirrors.mirror import Mirror, Start
from bot.workspace.running.outfit import Outfit, Setup, allow_everything
from bot.workspace.running.outfitter import Outfitter
from bot.workspace.sandbox.protocol import Launch, SandboxEnded
from bot.workspace.wording import paths_named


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
    outfitter: Outfitter
    outfit: Outfit
    setup: Setup

    @asynccontextmanager
    async def held(self, show: Show) -> AsyncIterator[tuple[Template, str]]:
        """The template and its manifests' fingerprint. Nobody renews it until the block ends.

        Raises `SetupFailed`.
        """
        async with AsyncExitStack() as holding:
            async with Turns(self.root).take(show) as show_all:
                attempt = await self._up_to_date(show_all)
                await holding.enter_async_context(file_lock(self._copying, shared=True))
            if isinstance(attempt.outcome, _Failure):
                raise SetupFailed(attempt.outcome.reason)
            yield attempt.outcome, attempt.manifests

    @property
    def _copying(self) -> Path:
        return self.root / "copying.lock"

    async def _up_to_date(self, show: Show) -> _Attempt:
        turns, start = Turns(self.root), await self.mirror.default()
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
        keeper = Keeper(self.root, self.mirror.prepared, self.mirror, outcome.start, self.launch)
        try:
            await keeper.restore(outcome.checkpoint)
        except SandboxEnded:
            return None
        return outcome

    async def _make(self, start: Start, show: Show) -> Template:
        keeper = Keeper(self.root, self.mirror.prepared, self.mirror, start, self.launch)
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

    async def _refuse_leaks(self, keeper: Keeper, secrets: list[str]) -> None:
        if secrets and (paths := await keeper.search(secrets)):
            mask = Secrets([*secrets, *self.outfit.secrets]).mask
            names = paths_named([shortened(mask(path)) for path in paths])
            raise SetupFailed(
                f"left a value of `setup_env` in {names}, so nothing of it was kept. "
                "Make it delete that before it ends."
            )
