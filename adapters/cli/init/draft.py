"""The settings and the secrets as they would be with the answers so far."""

import os
import tomllib
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import ValidationError

from adapters.cli.init.editing import Key, Value, read, with_settings
from adapters.cli.saved_env import read_variables
from adapters.cli.settings import Settings, Setup, load, located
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

    @classmethod
    def of(cls, config: Path | None) -> "Draft":
        named = config or os.environ.get("FORKBOT_CONFIG")
        file = Path(os.path.expanduser(named)).absolute() if named else None  # noqa: PTH111
        if file is None or os.path.exists(file):  # noqa: PTH110 - Path's raise for too much
            return cls(load(config))
        variables = read_variables(file.with_name(".env"))
        return cls(Setup(Settings(), file, platformdirs.user_data_path("forkbot"), {}, variables))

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
