"""Which of the settings that lie in a checkout count."""

import os
import re
from dataclasses import replace
from pathlib import Path

from platformdirs import user_config_path

from adapters.cli.checkout import checkout_around, standing
from adapters.cli.settings.loading import FILE_NAME, Setup, load
from adapters.cli.settings.saved_env import given_variables, only_tokens
from bot.problem import Problem


def trusted(setup: Setup, given: str | None = None) -> Setup:
    """Settings say where keys and code are sent, so those of a stranger's repository don't count.

    Whoever names the file, or one of its repositories, knows it. For settings that run a command
    on this machine, only the file's name will do, since any stranger can guess the repository's.
    """
    is_name = re.fullmatch(r"[\w.-]+", given or "") and not Path(given or "").exists()
    strangers = {Path.cwd(), checkout_around(Path.cwd())} - {user_config_path("forkbot")}
    runs_a_command = any(table.api_key_command for table in setup.settings.providers.values())
    is_known = setup.named or (is_name and given in setup.repos and not runs_a_command)
    if is_known or setup.file.parent not in strangers:
        return setup
    remedy = f"If you trust it, name the settings: forkbot --config {os.path.relpath(setup.file)} …"
    if setup.file.exists() and standing(setup.file) == "tracked":
        raise Problem(
            f"{setup.file} came with this repository, and settings decide where your keys are "
            f"sent. {remedy}"
        )
    if runs_a_command and setup.file.stat().st_uid not in (0, os.geteuid()):
        raise Problem(
            f"{setup.file} belongs to another user, and its `api_key_command` would run as you. "
            f"{remedy}"
        )
    if setup.env_file.exists() and standing(setup.env_file) == "tracked":
        way = remedy if setup.file.exists() else "Set your keys in the environment."
        left_out = f"{setup.env_file} came with this repository, so it is not used. {way}"
        variables = given_variables()
        wanted = {name for repo in setup.repos.values() for name in (*repo.env, *repo.setup_env)}
        if unset := sorted(wanted - variables.keys()):
            raise Problem(f"The settings ask for {', '.join(unset)}. {left_out}")
        return replace(setup, variables=variables, left_out=left_out)
    return setup


def of_the_checkout(setup: Setup) -> Setup:
    """The settings are those at its top, from any subfolder.

    With none, a `.env` there is the project's own, and its proxy and certificates are not for us.
    """
    top = checkout_around(Path.cwd())
    if top and top != Path.cwd() and not (setup.named or Path(FILE_NAME).exists()):
        setup = load(near=top)
    if setup.file.exists():
        return setup
    return replace(setup, variables=only_tokens(setup.variables) | given_variables())
