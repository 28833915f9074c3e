"""What every branch of one data folder shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import anyio
import httpx
from cachetools import LRUCache

from bot.branches.quotas import IdleGate, PendingEdits, RunSlots, SpendingLedger
from bot.branches.settings import Limits, ModelChoices, RepoSettings
from bot.coding.project_context import OperatorFiles
from bot.providers.catalog import Catalog
from bot.secrets import Secrets
from bot.sessions.store import SessionStore
from bot.telemetry import Meter
from bot.workspace.api import Workspaces

if TYPE_CHECKING:
    from bot.branches.branch import Branch


@dataclass
class Services:
    store: SessionStore
    workspaces: Workspaces
    models: Catalog
    http: httpx.AsyncClient
    choices: ModelChoices
    repos: Mapping[str, RepoSettings]
    secrets: Secrets
    variables: Mapping[str, str]
    """The operator's, of which a sandbox gets those that its repository names."""
    limits: Limits
    ledger: SpendingLedger
    data_dir: Path
    operator: OperatorFiles = field(default_factory=OperatorFiles)
    idle: IdleGate = field(default_factory=IdleGate)
    meter: Meter = field(default_factory=Meter)
    branches: WeakValueDictionary[tuple[str, str], "Branch"] = field(
        default_factory=WeakValueDictionary
    )
    awake: dict["Branch", float] = field(default_factory=dict)
    """The branches that may have a sandbox running, with the time of their last use."""
    committed_secrets: LRUCache[str, set[str]] = field(default_factory=lambda: LRUCache(256))
    """The secrets that each recently searched commit holds."""
    edits: PendingEdits = field(default_factory=PendingEdits)
    _sandbox_works: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.slots = RunSlots(self.limits.runs_at_once)
        self.making_room = anyio.Lock()
        """Held while a workspace is evicted because the disk is short of room."""
        self.being_evicted: Branch | None = None
        """The branch that the holder of that lock is saving and removing."""
        self.meter.watch("runs_going", lambda: len(self.slots.going))
        self.meter.watch("runs_waiting", lambda: len(self.slots.waiting))
        self.meter.watch("sandboxes", lambda: len(self.awake))

    async def require_sandbox(self) -> None:
        """Try a real sandbox until one has started, so that a mended host needs no restart."""
        if not self._sandbox_works:
            await self.workspaces.check()
            self._sandbox_works = True
