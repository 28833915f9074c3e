"""Gets each answer from a flag or from the person, tries it, and notes it in the draft.

Takes a token or a key from the environment, from `.env` or as it is pasted.
"""

import os
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from getpass import getpass

import anyio

from adapters.cli.console import Console
from adapters.cli.init.writing import Draft, Key, require_fit_for_secrets
from adapters.cli.settings_files import saved_variables
from adapters.cli.wiring import secrets_of
from adapters.findings import Finding
from bot.chat.platform import PlatformUnreachable
from bot.problem import Problem
from bot.render.phrases import inert
from bot.secrets import Secrets, secrets_in
from bot.settings import quoted_variable

Check = Callable[[], Awaitable[Sequence[Finding]]]


@dataclass(frozen=True)
class Flags:
    platform: str | None
    allow_users: list[str]
    allow_roles: list[str]
    repo: str | None
    name: str | None
    setup: str | None
    check: str | None
    model: str | None
    base_url: str | None
    toolchains: list[str]
    mirrors: bool | None
    overwrite: bool
    verify: bool

    @property
    def has_only_mirrors(self) -> bool:
        given = {name for name, value in vars(self).items() if value}
        return given - {"overwrite", "verify"} == {"mirrors"}


class Interview:
    def __init__(self, flags: Flags, draft: Draft, screen: Console) -> None:
        self.flags, self.draft, self.screen = flags, draft, screen
        self.can_ask = sys.stdin is not None and sys.stdin.isatty()
        screen.secrets = secrets_of(draft.base)

    def ask(self, question: str, flag: str, default: str | None = None) -> str:
        """With no terminal the default is taken. With no default an answer is required."""
        if not self.can_ask and default is None:
            raise Problem(f"There is no terminal to ask on. Give {flag}.")
        hint = f" [{default}]" if default else ""
        while self.can_ask:
            if answer := input(self.screen.sanitize(f"{question}{hint}: ")).strip():
                return answer
            if default is not None:
                break
        return default or ""

    def choose(self, question: str, flag: str, choices: Sequence[str], default: str | None) -> str:
        while True:
            answer = self.ask(f"{question} ({', '.join(choices)})", flag, default).lower()
            if len(meant := [each for each in choices if each.startswith(answer)]) == 1:
                return meant[0]

    def confirm(self, question: str, *, default: bool) -> bool:
        while True:
            answer = self.ask(f"{question} [{'Y/n' if default else 'y/N'}]", "", "").lower()
            if answer in ("", "y", "yes", "n", "no"):
                return answer.startswith("y") if answer else default

    def object_to(self, problem: Problem) -> None:
        """Returns only if the question can be asked again."""
        if not self.can_ask:
            raise problem
        self.screen.print_finding(Finding("failure", str(problem)))

    def passes(self, what: str, check: Check) -> bool:
        """What cannot be tried for now passes, as does what must be mended elsewhere."""
        if not self.flags.verify:
            return True
        self.screen.show_status(f"trying {what}")
        try:
            findings = anyio.run(check)
        except PlatformUnreachable as problem:
            findings = [Finding("warning", f"{problem} Going on with {what} untried.")]
        except Problem as problem:
            way_out = "" if self.can_ask else f"\nTo take {what} as it is, give --no-verify."
            self.object_to(Problem(f"{problem}{way_out}"))
            return False
        for finding in findings:
            is_failure = finding.level == "failure"
            self.screen.print_finding(replace(finding, level="warning") if is_failure else finding)
        return True

    def hide(self, *secrets: str) -> None:
        self.screen.secrets = Secrets([*self.screen.secrets.values, *secrets])

    def set(self, key: Key, value: str) -> bool:
        """Returns False if the person would rather keep what the file has."""
        old, name = self.draft.in_file(key), f"`{'.'.join(key)}`"
        replaces = old not in (None, value) and key not in self.draft.settings
        if replaces and not self.may_replace(f"{name} in {self.draft.base.file.name} (now {old})"):
            return False
        self.hide(*secrets_in(value))
        self.draft.set(key, value)
        return True

    def may_replace(self, what: str, *, default: bool = False) -> bool:
        if not (self.flags.overwrite or self.can_ask):
            raise Problem(f"That would replace {what}. To allow it, give --overwrite.")
        return self.flags.overwrite or self.confirm(f"Replace {what}?", default=default)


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
        interview.screen.print(f"{name} is in {source}.")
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
        interview.screen.print(directions)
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
        interview.screen.print_finding(Finding("warning", text))
    return secret


def _bare(text: str, name: str) -> str:
    """People copy quotes and spaces with it, or a whole line of another `.env`."""
    text = re.sub(rf"^(export\s+)?{re.escape(name)}\s*=", "", inert(text).strip(_WRAPPING))
    return text.strip(_WRAPPING)
