"""The `[limits]` table."""

from pydantic import Field

from bot.agent.harness import MAX_TURNS
from bot.settings import Table


class Limits(Table):
    idle_sandbox_minutes: float = Field(30, gt=0)
    """How long a sandbox, and any server in it, outlives its last use."""
    idle_workspace_hours: float = Field(24, gt=0)
    """How long a branch's folders stay on disk. They come back from a checkpoint."""
    checkpoint_mb: float = Field(2048, gt=0, allow_inf_nan=False)
    """How much one checkpoint may add before ignored paths are left out."""
    racers: int = Field(4, ge=2, le=12)  # two buttons each, and a post has room for 25
    attachment_mb: float = Field(25, gt=0)
    run_dollars: float = Field(10, gt=0)
    """Like the daily ones, it is checked before each request, so the last one may pass it."""
    run_turns: int = Field(MAX_TURNS, ge=1)
    person_daily_dollars: float = Field(50, gt=0)
    daily_dollars: float | None = Field(None, gt=0)
    """For all people together."""
    prompt_kb: float = Field(256, gt=0)
    waiting_messages: int = Field(50, ge=1)
    """In one thread."""
    runs_at_once: int = Field(50, ge=1)
    idle_sandboxes: int = Field(100, ge=0)
    """How many may outlive their runs. Past that, those unused for longest stop first."""
    backfill_hours: float = Field(24, ge=0, le=10_000_000)
    """How old a message may be that is fetched after an outage."""
