"""What every branch of one data folder depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bot.branches.adopted_setups import AdoptedSetups
from bot.branches.scheduling import IdleGate, PendingEdits, RunSlots
from bot.branches.settings import AllowedModels, Limits, RepoSettings
from bot.branches.spending import SpendingLedger
from bot.coding.project_context import OperatorFiles
from bot.secrets import Secrets
from bot.sessions.store import SessionStore
from bot.telemetry import Meter
from bot.workspace.api import Workspaces

if TYPE_CHECKING:
    from bot.mcp.servers import McpServers


@dataclass(frozen=True)
class Services:
    """The collaborators and settings that all branches share. `open_branches` builds them."""

    store: SessionStore
    workspaces: Workspaces
    models: AllowedModels
    ledger: SpendingLedger
    slots: RunSlots
    meter: Meter

    data_dir: Path
    repos: Mapping[str, RepoSettings]
    limits: Limits
    secrets: Secrets
    variables: Mapping[str, str]
    """The operator's variables, of which a sandbox gets those that its repository names."""
    operator: OperatorFiles

    mcp: "McpServers | None" = None
    """None unless the settings have a server."""
    idle: IdleGate = field(default_factory=IdleGate)
    edits: PendingEdits = field(default_factory=PendingEdits)

    @property
    def setups(self) -> AdoptedSetups:
        """What maintainers have adopted for the keys that `repos` leaves unset."""
        return AdoptedSetups(self.data_dir)
