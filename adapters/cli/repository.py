"""Which repository `ask` and `chat` work on."""

import re
from dataclasses import replace
from pathlib import Path

from adapters.cli.settings import Config, ask_git, checkout_around, located
from bot.branches.settings import RepoSettings
from bot.problem import Problem
from bot.workspace.git.remote import public_url


def given_or_only(setup: Config, given: str | None) -> tuple[str, Config]:
    """A repository's name, and settings that have it."""
    known = ", ".join(setup.repos)
    if given and given in setup.repos:
        return given, setup
    if given is None and len(setup.repos) == 1:
        return known, setup
    if given is None:
        here = checkout_around(Path.cwd())
        if setup.repos or here is None:
            choices = known or "a path or an address, or run this inside one"
            raise Problem(f"Which repository? Give --repo with {choices}.")
        given = str(here)
    url = located(given, Path.cwd())
    if url.startswith("/") and not Path(url).exists():
        choices = f"one of {known}, or " if known else ""
        raise Problem(f"There is no repository `{given}`. Give {choices}a path or an address.")
    name = public_url(url)
    return name, replace(setup, repos={**setup.repos, name: RepoSettings(url=url)})


def given_or_here(setup: Config, given: str | None) -> tuple[str, Config]:
    """Likewise, but the repository that one is in comes before those of the settings."""
    here = None if given else checkout_around(Path.cwd())
    if here is None:
        return given_or_only(setup, given)
    path = str(here)
    if name := next((name for name, repo in setup.repos.items() if repo.url == path), None):
        return name, setup
    origin = _gist(ask_git(here, "config", "remote.origin.url"))
    alike = (repo for repo in setup.repos.values() if _gist(repo.url) == origin)
    # Any branch may be checked out here, and `setup_env` is for the default one alone.
    own = {"url": path, "push_url": None, "setup_env": ()}
    repo = next(alike, RepoSettings(url=path)).model_copy(update=own)
    return path, replace(setup, repos={**setup.repos, path: repo})


def _gist(url: str) -> str:
    """The host and the path, which are the same over HTTPS and SSH."""
    return re.sub(r"^(\w+://)?([^/]*@)?|(\.git)?/?$", "", public_url(url)).replace(":", "/").lower()
