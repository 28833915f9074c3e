"""What is read from a message: a command, an answer's number, options and GitHub references."""

import re
from types import SimpleNamespace
from typing import cast

from bot.chat.commands.branching import leading_number
from bot.chat.commands.table import COMMANDS, Invoked, Mistyped, parse_command
from bot.chat.prompts import PromptOptions, split_options
from bot.chat.request import Request
from bot.forge.github.settings import GitHubSettings
from bot.forge.references import IssueReference, RunReference, references
from bot.git_urls import pull_number

SEEDS = [
    b"!fork #2: try again",
    b" !UNDO, 1",
    b"!stpo",
    b"repo:shop, branch:main model:a/b fix it",
    b"pr:#12 pr:https://github.com/acme/shop/pull/3/files go",
    b"See #12, GH-3, acme/shop#4 and issue 5 ```#6``` color: #123",
    b"[a](https://github.com/acme/shop/issues/7#issuecomment-1)\n#0 0x1 in main",
    b"github.com/acme/shop/actions/runs/8/attempts/2/job/9?check_run_id=1",
]
WORDS = [
    *(f"!{command.name} ".encode() for command in COMMANDS),
    *b"repo: branch: model: pr: # , - 0 9999999999 ``` http:// [ ] @ /pull/ /runs/".split(),
    *(character.encode() for character in " \n\xa0\u2028٣²"),
]
_GITHUB = GitHubSettings()


def check(data: bytes) -> None:
    """Nothing is raised, nothing is made up, and what is not read stays as it was written."""
    text = data.decode(errors="replace")
    _check_command(text)
    _check_number(text)
    _check_options(text)
    _check_references(text)


def _check_command(text: str) -> None:
    match parse_command(text):
        case Invoked(command, rest):
            first, *others = text.split(maxsplit=1)
            assert first.lower().rstrip(".!,:") == f"!{command.name}"
            assert rest == "".join(others).strip()
            _check_number(rest)
        case Mistyped(command):
            word = text.split()[0].rstrip(".!,:")[1:].lower()
            assert word != command.name and abs(len(word) - len(command.name)) <= 1
        case None:
            assert "".join(text.split()[:1]).lower() not in [f"!{row.name}" for row in COMMANDS]


def _check_number(text: str) -> None:
    number, rest = leading_number(cast(Request, SimpleNamespace(text=text, event=None)))
    taken = text[: len(text) - len(rest)]
    assert taken + rest == text
    assert number == (int(taken.strip().strip("#:,.")) if taken else None)


def _check_options(text: str) -> None:
    options, rest = split_options(text)
    taken = text[: len(text) - len(rest)]
    assert taken + rest == text
    assert split_options(rest) == (PromptOptions(), rest)
    assert all(":" in word for word in taken.split())
    for value in options.repo, options.model:
        assert value is None or f":{value}" in taken
    if (number := pull_number(options.branch or "")) is not None:
        assert str(number) in taken


def _check_references(text: str) -> None:
    found = references(text, "acme/shop", _GITHUB)
    assert len(set(found)) == len(found)
    written = {int(digits) for digits in re.findall(r"\d{1,18}", text)}
    for reference in found:
        number = reference.number if isinstance(reference, IssueReference) else reference.id
        assert number > 0 and (number in written or str(number) in text)
        if isinstance(reference, IssueReference):
            assert number >= 10**5 or references(str(reference), "a/b", _GITHUB) == [reference]
        elif isinstance(reference, RunReference):
            assert "github.com" in text.lower()
