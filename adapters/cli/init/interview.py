"""Gets each answer from a flag or from the person, tries it, and notes it in the draft."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import anyio

from adapters.cli.init.draft import Draft
from adapters.cli.init.editing import Key
from adapters.cli.screen import Screen
from adapters.cli.wiring import secrets_of
from adapters.findings import Finding
from bot.chat.platform import Unreachable
from bot.problem import Problem
from bot.secrets import Secrets, secrets_in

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
    def __init__(self, flags: Flags, draft: Draft, screen: Screen) -> None:
        self.flags, self.draft, self.screen = flags, draft, screen
        self.can_ask = sys.stdin is not None and sys.stdin.isatty()
        screen.secrets = secrets_of(draft.base)

    def ask(self, question: str, flag: str, default: str | None = None) -> str:
        """With no terminal the default is taken. With no default an answer is required."""
        if not self.can_ask and default is None:
            raise Problem(f"There is no terminal to ask on. Give {flag}.")
        hint = f" [{default}]" if default else ""
        while self.can_ask:
            if answer := input(self.screen.safe(f"{question}{hint}: ")).strip():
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
        self.screen.show(Finding("failure", str(problem)))

    def passes(self, what: str, check: Check) -> bool:
        """What cannot be tried for now passes, as does what must be mended elsewhere."""
        if not self.flags.verify:
            return True
        self.screen.busy(f"trying {what}")
        try:
            findings = anyio.run(check)
        except Unreachable as problem:
            findings = [Finding("warning", f"{problem} Going on with {what} untried.")]
        except Problem as problem:
            way_out = "" if self.can_ask else f"\nTo take {what} as it is, give --no-verify."
            self.object_to(Problem(f"{problem}{way_out}"))
            return False
        for finding in findings:
            is_failure = finding.level == "failure"
            self.screen.show(replace(finding, level="warning") if is_failure else finding)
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
