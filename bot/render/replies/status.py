"""Where a thread stands."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.agent.messages import Usage
from bot.coding.cost import Cost
from bot.render.phrases import count, dollars, dotted, point, tokens


@dataclass(frozen=True)
class Spending:
    usage: Usage
    costs: Sequence[Cost]


@dataclass(frozen=True)
class Status:
    repo: str | None
    start: tuple[str, str] | None
    """The git branch and the commit. None before the first run."""
    answer: int
    running: bool
    model: str
    thinking: str
    context: int
    window: int | None
    thread: Spending
    session: Spending
    branches: int
    asker: str
    today: Cost
    """What the asker has spent, in all threads."""
    budget: float


def status_text(status: Status) -> str:
    repo = f"`{status.repo}`" if status.repo else "not picked yet"
    if status.start:
        repo += f", from `{status.start[0]}` at `{status.start[1][:7]}`"
    used = f"about {tokens(status.context)} tokens; the window is unknown"
    if window := status.window:
        used = f"about {tokens(status.context)} of {tokens(window)} tokens"
        used += f" ({status.context / window:.0%})"
    lines = [
        f"Repository: {repo}",
        dotted(f"At {point(status.answer)}", "running" if status.running else None),
        dotted(f"Model: `{status.model}`", f"thinking {status.thinking}"),
        f"Context: {used}",
        f"This thread: {_spent(status.thread)}",
        f"The session, with {count(status.branches - 1, 'fork')}: {_spent(status.session)}",
        f"{status.asker} today: {dollars(status.today)} of {dollars(status.budget)}",
    ]
    return "\n".join(lines)


def _spent(spending: Spending) -> str:
    usage = spending.usage
    share = usage.cache_read_tokens / usage.input_tokens if usage.input_tokens else 0
    return dotted(
        f"{tokens(usage.input_tokens)} tokens in, {share:.0%} from the cache",
        f"{tokens(usage.output_tokens)} out",
        dollars(*spending.costs),
    )
