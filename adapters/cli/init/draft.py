"""The settings and the secrets as they would be with the answers so far."""

import tomllib
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from adapters.cli.init.editing import Key, Value, read, with_settings
from adapters.cli.settings.loading import Settings, Setup, located
from bot.problem import Problem


@dataclass
class Draft:
    base: Setup
    """What there was before."""
    settings: dict[Key, Value] = field(default_factory=dict)
    """A list adds to the one in the file."""
    secrets: dict[str, str] = field(default_factory=dict)
    copies: dict[Path, Path] = field(default_factory=dict)
    """Programs to be copied, by where they go."""

    @property
    def setup(self) -> Setup:
        """Raises a `Problem` if an answer is not valid as a setting."""
        base = self.base
        try:
            text = with_settings(read(base.file), self.settings)
            settings = Settings.model_validate(tomllib.loads(text, parse_float=Decimal))
        except ValidationError as error:
            fault = error.errors()[0]
            key, why = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
            raise Problem(f"That will not do for `{key}`: {why}") from None
        repos = {
            name: repo.model_copy(update={"url": located(repo.url, base.file.parent)})
            for name, repo in settings.repos.items()
        }
        variables = {**base.variables, **self.secrets}
        return replace(base, settings=settings, repos=repos, variables=variables)

    def set(self, key: Key, value: Value) -> None:
        replace(self, settings=self.settings | {key: value}).setup  # noqa: B018 - it validates
        self.settings[key] = value

    def in_file(self, key: Key) -> object:
        found: Any = tomllib.loads(read(self.base.file))
        for name in key:
            found = (found or {}).get(name)
        return found
