"""The step for the repository: its address, a token for GitHub, and its commands."""

import re
from dataclasses import replace
from pathlib import Path

from adapters.cli.checkout import ask_git
from adapters.cli.doctor.repositories import check_fetch, check_github
from adapters.cli.init.credentials import obtain
from adapters.cli.init.interview import Interview
from adapters.cli.init.saving import require_fit_for_secrets
from adapters.cli.settings.loading import located
from adapters.findings import Finding
from bot.forge.addresses import repository_name
from bot.problem import Problem
from bot.secrets import secrets_in
from bot.workspace.git.urls import public_url

_FLAG = "--repo with an address or a path"
_QUESTIONS = {
    "setup": "Command that installs its dependencies",
    "check": "Command that runs its tests",
}


def set_up(interview: Interview) -> None:
    flags, known = interview.flags, interview.draft.base.repos
    if known and not flags.repo:
        interview.screen.say(f"The settings have {', '.join(known)}.")
    given = flags.repo or _ask(interview)
    while given and not _is_usable(interview, located(given, Path.cwd())):
        given = _ask(interview)
    if not given:
        if flags.name or flags.setup or flags.check:
            raise Problem(f"--name, --setup and --check need {_FLAG}.")
        return
    name = _enter(interview, located(given, Path.cwd()))
    for key, command in ("setup", flags.setup), ("check", flags.check):
        if command is None and not interview.draft.in_file(("repos", name, key)):
            command = interview.ask(f"{_QUESTIONS[key]} (Enter for none)", f"--{key}", "")
        if command:
            interview.set(("repos", name, key), command)


def _ask(interview: Interview) -> str:
    if interview.draft.base.repos:
        return interview.ask("Another one (Enter for none)", _FLAG, "").strip("'\"")
    here = ask_git(Path.cwd(), "rev-parse", "--show-toplevel")
    guess = here and public_url(ask_git(Path.cwd(), "remote", "get-url", "origin") or here)
    default = guess if guess and interview.can_ask else None
    return interview.ask("Address or path", _FLAG, default).strip("'\"")


def _is_usable(interview: Interview, url: str) -> bool:
    draft = interview.draft
    if passwords := secrets_in(url):
        interview.hide(*passwords)
        require_fit_for_secrets(draft.base.file)

    async def try_token(token: str) -> list[Finding]:
        return [await check_github(replace(draft.base, variables={"GITHUB_TOKEN": token}), url)]

    async def try_fetch() -> list[Finding]:
        return [await check_fetch(draft.setup, url)]

    if repository_name(url, draft.base.settings.github) and "GITHUB_TOKEN" not in draft.secrets:
        directions = (
            "A GitHub token lets the bot clone a private repository and open pull requests. It "
            "needs to write Contents and Pull requests, and to read Issues, Actions and Commit "
            f"statuses:\n{draft.base.settings.github.url}/settings/personal-access-tokens/new"
        )
        obtain(interview, "GITHUB_TOKEN", directions, try_token, optional=True)
    return interview.passes("the repository", try_fetch) or interview.confirm(
        "Use it anyway?", default=False
    )


def _enter(interview: Interview, url: str) -> str:
    """Returns the name under which the settings now have it."""
    known = interview.draft.base.repos
    last_part = re.split("[/:]", url.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
    usual = re.sub(r"[^\w.-]+", "-", last_part) or "repo"
    same = (name for name, repo in known.items() if repo.url == url)
    name = interview.flags.name or next(same, usual)
    while True:
        if not re.fullmatch(r"[\w.-]+", name):
            interview.object_to(Problem(f"`{name}` must be one word, since people type repo:NAME."))
        elif (name in known and known[name].url == url) or interview.set(
            ("repos", name, "url"), url
        ):
            return name
        name = interview.ask("Another name for it", "--name")
