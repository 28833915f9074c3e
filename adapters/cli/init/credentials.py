"""Takes a token or a key from the environment, from `.env` or as it is pasted."""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from getpass import getpass

from adapters.cli.init.interview import Interview
from adapters.cli.init.saving import require_fit_for_secrets
from adapters.cli.settings.saved_env import saved_variables
from adapters.findings import Finding
from bot.problem import Problem
from bot.render.phrases import inert
from bot.settings import quoted_variable

_WRAPPING = " \t\r\n\u00a0\u200b\ufeff\"'`‘’“”"


def obtain(
    interview: Interview,
    name: str,
    directions: str,
    check: Callable[[str], Awaitable[Sequence[Finding]]],
    *,
    optional: bool = False,
) -> str:
    """Asks until one passes the check. Returns the one that the bot will have, if any."""
    secret, is_refused = at_hand(interview, name), False
    while secret := secret or pasted(interview, name, directions, optional=optional):
        if interview.passes(name, partial(check, secret)):
            return keep(interview, name, secret, after_refusal=is_refused)
        secret, directions, is_refused = "", "", True
    return ""


def at_hand(interview: Interview, name: str) -> str:
    base = interview.draft.base
    if secret := _bare(base.variables.get(name, ""), name):
        interview.hide(secret)
        source = "the environment" if os.environ.get(name) else base.env_file
        interview.screen.say(f"{name} is in {source}.")
    return secret


def pasted(
    interview: Interview, name: str, directions: str, *, optional: bool, instead: str = "none"
) -> str:
    """Empty only if it is optional. `instead` says what that stands for."""
    shown = quoted_variable(name).strip("`")
    if not interview.can_ask:
        if optional:
            return ""
        raise Problem(
            f"There is no terminal to ask on. Set {shown} in the environment.\n{directions}"
        )
    require_fit_for_secrets(interview.draft.base.env_file)
    if directions:
        interview.screen.say(directions)
    prompt = f"{shown} (hidden; Enter for {instead}): " if optional else f"{shown} (hidden): "
    while not (secret := _bare(getpass(prompt), name)) and not optional:
        pass
    interview.hide(secret)
    return secret


def keep(interview: Interview, name: str, secret: str, *, after_refusal: bool) -> str:
    """Returns the old one instead if the person would rather keep that."""
    draft = interview.draft
    require_fit_for_secrets(draft.base.env_file)
    saved = _bare(saved_variables(draft.base.env_file).get(name, ""), name)
    is_dead = after_refusal and saved == _bare(draft.base.variables.get(name, ""), name)
    if saved not in ("", secret) and not interview.may_replace(f"{name} in .env", default=is_dead):
        interview.hide(saved)
        return saved
    draft.secrets[name] = secret
    if _bare(os.environ.get(name, ""), name) not in ("", secret):
        text = f"The environment has another {name}, which wins over .env. Run `unset {name}`."
        interview.screen.show(Finding("warning", text))
    return secret


def _bare(text: str, name: str) -> str:
    """People copy quotes and spaces with it, or a whole line of another `.env`."""
    text = re.sub(rf"^(export\s+)?{re.escape(name)}\s*=", "", inert(text).strip(_WRAPPING))
    return text.strip(_WRAPPING)
