"""Gets `init`'s answers from the options, the environment or the person, and verifies them."""

import os
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from getpass import getpass
from pathlib import Path

import anyio
import typer

from adapters.cli.console import Console
from adapters.cli.init.writing import ConfigDraft, require_safe_for_secrets
from adapters.cli.settings import SettingKey, read_env_file
from adapters.cli.wiring import secrets_of
from adapters.findings import Finding
from bot.chat.platform import PlatformUnreachable
from bot.problem import Problem
from bot.render.phrases import strip_controls
from bot.secrets import Secrets, secrets_in
from bot.settings import quoted_variable

_SPACES_AND_QUOTES = " \t\r\n\u00a0\u200b\ufeff\"'`‘’“”"
_APP_OPTIONS = {"github_app", "github_app_id", "github_app_key"}


@dataclass(frozen=True)
class InitOptions:
    """The command-line options of `forkbot init`. Each one takes the place of a question."""

    platform: str | None
    allow_users: list[str]
    allow_roles: list[str]
    repo: str | None
    forge: str | None
    github_app: bool
    github_app_id: int | None
    github_app_key: Path | None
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
        """Whether `--mirrors` is the only answer given, in which case no other step runs."""
        return self._answers == {"mirrors"}

    @property
    def has_github_app(self) -> bool:
        return bool(self._answers & _APP_OPTIONS)

    @property
    def has_only_github_app(self) -> bool:
        """Whether every answer given is about the GitHub App, in which case no other step runs."""
        return self.has_github_app and self._answers <= _APP_OPTIONS

    @property
    def _answers(self) -> set[str]:
        return {name for name, value in vars(self).items() if value} - {"overwrite", "verify"}


class Interview:
    """Asks the questions of `init`, and puts the answers into a draft.

    With no terminal, a question takes its default, or raises a `Problem` that names its option.
    """

    def __init__(self, options: InitOptions, draft: ConfigDraft, console: Console) -> None:
        self.options, self.draft, self.console = options, draft, console
        self.can_ask = sys.stdin is not None and sys.stdin.isatty()
        self.repo_to_try: str | None = None
        """The repository that took a suggested command. It is tried once the files are written."""
        self.has_saved_app = False
        """Whether a new GitHub App was written to the files, ahead of the other answers."""
        console.secrets = secrets_of(draft.original)

    def ask(self, question: str, option: str, default: str | None = None) -> str:
        """Return the answer to a question. With no default, an answer is required."""
        if not self.can_ask:
            if default is None:
                raise Problem(f"There is no terminal to ask on. Give {option}.")
            return default
        text = self.console.sanitize(f"{question} [{default}]" if default else question)
        while True:
            answer: str = typer.prompt(text, default, show_default=False).strip()
            if answer or default is not None:
                return answer or default or ""

    def choose(
        self, question: str, option: str, choices: Sequence[str], default: str | None
    ) -> str:
        """Return one of the choices. A unique start of one is enough."""
        while True:
            answer = self.ask(f"{question} ({', '.join(choices)})", option, default).lower()
            if len(matches := [each for each in choices if each.startswith(answer)]) == 1:
                return matches[0]

    def confirm(self, question: str, *, default: bool) -> bool:
        return typer.confirm(self.console.sanitize(question), default) if self.can_ask else default

    def reject_answer(self, problem: Problem) -> None:
        """Print why an answer will not do or, if there is nobody to ask again, raise it."""
        if not self.can_ask:
            raise problem
        self.console.print_finding(Finding("failure", str(problem)))

    def verify(self, what: str, check: Callable[[], Awaitable[Sequence[Finding]]]) -> bool:
        """Run a check, print its findings, and return whether the answer can be used.

        Only a `Problem` rejects the answer. A service that is down does not, and neither does a
        finding, which is about something that must be mended elsewhere.
        """
        if not self.options.verify:
            return True
        self.console.show_status(f"trying {what}")
        try:
            findings = anyio.run(check)
        except PlatformUnreachable as problem:
            findings = [Finding("warning", f"{problem} Going on with {what} untried.")]
        except Problem as problem:
            hint = "" if self.can_ask else f"\nTo take {what} as it is, give --no-verify."
            self.reject_answer(Problem(f"{problem}{hint}"))
            return False
        for finding in findings:
            is_failure = finding.level == "failure"
            self.console.print_finding(replace(finding, level="warning") if is_failure else finding)
        return True

    def mask(self, *secrets: str) -> None:
        """Keep these secrets out of all further output."""
        known = self.console.secrets
        self.console.secrets = Secrets([*known.values, *secrets], issued=known.issued)

    def set(self, key: SettingKey, value: str | int) -> bool:
        """Put a setting into the draft, or return False if the person keeps the file's value."""
        old, file_name = self.draft.saved_value(key), self.draft.original.file.name
        replaces = old not in (None, value) and key not in self.draft.settings
        if replaces and not self.may_replace(f"`{'.'.join(key)}` in {file_name} (now {old})"):
            return False
        self.mask(*secrets_in(str(value)))
        self.draft.set(key, value)
        return True

    def may_replace(self, what: str, *, default: bool = False) -> bool:
        """Return whether `--overwrite` or the person allows a saved value to be replaced."""
        if not (self.options.overwrite or self.can_ask):
            raise Problem(f"That would replace {what}. To allow it, give --overwrite.")
        return self.options.overwrite or self.confirm(f"Replace {what}?", default=default)

    def obtain_secret(
        self,
        name: str,
        directions: str,
        check: Callable[[str], Awaitable[Sequence[Finding]]],
        *,
        optional: bool = False,
    ) -> str:
        """Find or ask for a secret until one passes the check, and put it into the draft.

        Return the value that the bot will have, which is empty if an optional one was skipped.
        """
        secret, was_refused = self.find_secret(name), False
        while secret := secret or self.ask_secret(name, directions, optional=optional):
            if self.verify(name, partial(check, secret)):
                return self.set_secret(name, secret, after_refusal=was_refused)
            secret, directions, was_refused = "", "", True
        return ""

    def find_secret(self, name: str) -> str:
        """Return a secret that the environment or `.env` already has, or an empty string."""
        original = self.draft.original
        if secret := _bare_secret(original.variables.get(name, ""), name):
            self.mask(secret)
            source = "the environment" if os.environ.get(name) else original.env_file
            self.console.print(f"{name} is in {source}.")
        return secret

    def ask_secret(
        self, name: str, directions: str, *, optional: bool, empty_means: str = "none"
    ) -> str:
        """Ask for a secret without showing it. The answer can be empty only if it is optional."""
        label = quoted_variable(name).strip("`")
        if not self.can_ask:
            if optional:
                return ""
            raise Problem(
                f"There is no terminal to ask on. Set {label} in the environment.\n{directions}"
            )
        require_safe_for_secrets(self.draft.original.env_file)
        if directions:
            self.console.print(directions)
        hint = f"hidden; Enter for {empty_means}" if optional else "hidden"
        while True:
            # typer.prompt would print the question before it turns the echo off, so that a quick
            # paste could appear on the screen.
            secret = _bare_secret(getpass(f"{label} ({hint}): "), name)
            if secret or optional:
                self.mask(secret)
                return secret

    def set_secret(self, name: str, secret: str, *, after_refusal: bool) -> str:
        """Put a secret into the draft and return it, or return the saved one if that is kept.

        `after_refusal` says that an earlier value failed its check. If that was the saved value,
        replacing it is the default.
        """
        original = self.draft.original
        require_safe_for_secrets(original.env_file)
        saved = _bare_secret(read_env_file(original.env_file).get(name, ""), name)
        is_bad = after_refusal and saved == _bare_secret(original.variables.get(name, ""), name)
        if saved not in ("", secret) and not self.may_replace(f"{name} in .env", default=is_bad):
            self.mask(saved)
            return saved
        self.draft.secrets[name] = secret
        if _bare_secret(os.environ.get(name, ""), name) not in ("", secret):
            text = f"The environment has another {name}, which wins over .env. Run `unset {name}`."
            self.console.print_finding(Finding("warning", text))
        return secret


def _bare_secret(text: str, name: str) -> str:
    """Strip what people copy along with a secret: spaces, quotes, and the `NAME=` before it."""
    text = strip_controls(text).strip(_SPACES_AND_QUOTES)
    return re.sub(rf"^(export\s+)?{re.escape(name)}\s*=", "", text).strip(_SPACES_AND_QUOTES)
