"""The git checkout that a command is run in, and what follows from it.

The checkout decides whether the settings found in it are trusted, which repository `ask` and
`chat` work on, and whether a file of secrets could be committed.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import platformdirs

from adapters.cli.settings import (
    FILE_NAME,
    Config,
    environment_variables,
    is_token_name,
    load,
    resolve_repo_url,
)
from bot.branches.settings import RepoSettings
from bot.git_urls import public_url
from bot.problem import Problem


def trusted_config(config: Config, repo: str | None = None) -> Config:
    """Refuse a forkbot.toml that came with a stranger's repository, and drop such a `.env`.

    Settings decide where keys and code are sent. Someone who names the file, or gives one of its
    repositories as `repo`, knows the file, so it is trusted. If the settings run a command on this
    machine, only naming the file will do, since any stranger can guess a repository's name.
    """
    is_name = re.fullmatch(r"[\w.-]+", repo or "") and not Path(repo or "").exists()
    runs_a_command = any(table.api_key_command for table in config.settings.providers.values())
    is_known = config.is_explicit or (is_name and repo in config.repos and not runs_a_command)
    suspect_folders = {Path.cwd(), enclosing_checkout(Path.cwd())}
    suspect_folders.discard(platformdirs.user_config_path("forkbot"))
    if is_known or config.file.parent not in suspect_folders:
        return config
    relative_path = os.path.relpath(config.file)
    remedy = f"If you trust it, name the settings: forkbot --config {relative_path} …"
    if config.file.exists() and tracking_state(config.file) == "tracked":
        raise Problem(
            f"{config.file} came with this repository, and settings decide where your keys are "
            f"sent. {remedy}"
        )
    if runs_a_command and config.file.stat().st_uid not in (0, os.geteuid()):
        raise Problem(
            f"{config.file} belongs to another user, and its `api_key_command` would run as you. "
            f"{remedy}"
        )
    if config.env_file.exists() and tracking_state(config.env_file) == "tracked":
        if not config.file.exists():
            remedy = "Set your keys in the environment."
        return _without_env_file(config, remedy)
    return config


def _without_env_file(config: Config, remedy: str) -> Config:
    notice = f"{config.env_file} came with this repository, so it is not used. {remedy}"
    variables = environment_variables()
    wanted = {name for repo in config.repos.values() for name in (*repo.env, *repo.setup_env)}
    if unset := sorted(wanted - variables.keys()):
        raise Problem(f"The settings ask for {', '.join(unset)}. {notice}")
    return replace(config, variables=variables, ignored_env_notice=notice)


def checkout_config(config: Config) -> Config:
    """Return the settings at the top of the checkout, also when run from a subfolder.

    With no forkbot.toml, a `.env` there belongs to the project. Only its tokens and keys are used,
    because its proxy and its certificates are not meant for forkbot.
    """
    top = enclosing_checkout(Path.cwd())
    if top and top != Path.cwd() and not (config.is_explicit or Path(FILE_NAME).exists()):
        config = load(search_from=top)
    if config.file.exists():
        return config
    tokens = {name: value for name, value in config.variables.items() if is_token_name(name)}
    return replace(config, variables=tokens | environment_variables())


def repo_for_ask(config: Config, option: str | None) -> tuple[str, Config]:
    """Return the name of the repository to work on, and settings that include it.

    `option` is a name, a path or an address. Without it, this picks the only repository in the
    settings or, if they have none, the current checkout.
    """
    known = ", ".join(config.repos)
    if option and option in config.repos:
        return option, config
    if option is None and len(config.repos) == 1:
        return known, config
    if option is None:
        here = enclosing_checkout(Path.cwd())
        if config.repos or here is None:
            choices = known or "a path or an address, or run this inside one"
            raise Problem(f"Which repository? Give --repo with {choices}.")
        option = str(here)
    url = resolve_repo_url(option, Path.cwd())
    if url.startswith("/") and not Path(url).exists():
        choices = f"one of {known}, or " if known else ""
        raise Problem(f"There is no repository `{option}`. Give {choices}a path or an address.")
    name = public_url(url)
    return name, replace(config, repos={**config.repos, name: RepoSettings(url=url)})


def repo_for_chat(config: Config, option: str | None) -> tuple[str, Config]:
    """Return what `repo_for_ask` does, except that the current checkout comes first.

    A checkout whose origin is in the settings inherits that repository's table.
    """
    here = None if option else enclosing_checkout(Path.cwd())
    if here is None:
        return repo_for_ask(config, option)
    path = str(here)
    if name := next((name for name, repo in config.repos.items() if repo.url == path), None):
        return name, config
    origin = _host_and_path(git_output(here, "config", "remote.origin.url"))
    matching = (repo for repo in config.repos.values() if _host_and_path(repo.url) == origin)
    # Any branch may be checked out here, and `setup_env` is for the default branch alone.
    overrides = {"url": path, "push_url": None, "setup_env": ()}
    repo = next(matching, RepoSettings(url=path)).model_copy(update=overrides)
    return path, replace(config, repos={**config.repos, path: repo})


def _host_and_path(url: str) -> str:
    """Return the part of a repository's address that is the same over HTTPS and SSH."""
    return re.sub(r"^(\w+://)?([^/]*@)?|(\.git)?/?$", "", public_url(url)).replace(":", "/").lower()


def enclosing_checkout(folder: Path) -> Path | None:
    """Return the top of the git checkout that holds a folder, if there is one."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def tracking_state(file: Path) -> Literal["tracked", "ignored", "exposed", "outside"]:
    """Return whether git tracks a file, ignores it, could commit it, or has no checkout there."""
    if git_output(file.parent, "rev-parse", "--is-inside-work-tree") != "true":
        if enclosing_checkout(file.parent) is None:
            return "outside"
        # Git will not look into another user's checkout, so that user's file may be part of it.
        return "tracked" if file.exists() and file.stat().st_uid != os.geteuid() else "exposed"
    # The file system may ignore case, as a Windows drive does.
    if git_output(file.parent, "ls-files", "--", f":(icase){file.name}"):
        return "tracked"
    return "ignored" if git_output(file.parent, "check-ignore", "--", file.name) else "exposed"


def has_uncommitted_changes(checkout: Path, own: Sequence[Path]) -> bool:
    """Return whether there are changes other than forkbot's `own` untracked files and folders.

    The lines that `init` adds to `.gitignore` for those paths do not count either.
    """
    own = [path.resolve() for path in own]
    listing = git_output(checkout, "ls-files", "-z", "--others", "--exclude-standard")
    changed = {checkout / name for name in listing.split("\0") if name}
    changed = {path for path in changed if not any(map(path.is_relative_to, own))}
    for staged in ((), ("--cached",)):
        listing = git_output(checkout, "diff", "-z", "--name-only", *staged)
        changed |= {checkout / name for name in listing.split("\0") if name}
    return not all(_only_ignores(path, own) for path in changed)


def _only_ignores(file: Path, own: Sequence[Path]) -> bool:
    """Return whether a file is a `.gitignore` that has only gained the lines for these paths."""
    lines = {f"/{path.name}" for path in own if path.with_name(".gitignore") == file}
    if not (lines and file.is_file()):
        return False
    committed = git_output(file.parent, "show", "HEAD:./.gitignore")
    now = file.read_text(errors="surrogateescape")
    before, after = ([w for w in text.split() if w not in lines] for text in (committed, now))
    return before == after


def git_output(folder: Path, *arguments: str) -> str:
    """Run git in a folder and return its output, which is empty if git fails or is missing."""
    if not shutil.which("git"):
        return ""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape")
    return result.stdout.strip() if result.returncode == 0 else ""
