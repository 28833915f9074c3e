"""Which models people may pick, and how hard those think unless told."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from bot.providers.thinking import ThinkingLevel


@dataclass(frozen=True)
class Choices:
    allowed: tuple[str, ...] = ()
    """Names, or patterns such as `anthropic/*`. With none, any model may be picked."""
    thinking: ThinkingLevel = "default"

    def allows(self, model: str) -> bool:
        return not self.allowed or any(fnmatchcase(model, pattern) for pattern in self.allowed)
