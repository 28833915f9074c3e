"""Checks access to a repository, with git and through GitHub's API. It changes nothing there."""

import os
from collections.abc import AsyncGenerator
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from adapters.cli.settings.loading import Setup
from adapters.findings import Finding
from bot.chat.platform import Unreachable
from bot.forge.addresses import repository_name
from bot.forge.api import Api
from bot.forge.endpoints import Endpoints
from bot.forge.failures import Passing
from bot.problem import Problem
from bot.workspace.git import refs
from bot.workspace.git.bare import create
from bot.workspace.git.command import GitFailed
from bot.workspace.git.remote import LoginRefused, Remote
from bot.workspace.git.urls import is_local
from bot.workspace.mirrors.downloads import CHECK_THE_ADDRESS

_SECONDS = 30


async def check_repository(setup: Setup, name: str) -> AsyncGenerator[Finding, None]:
    repo = setup.repos[name]
    yield await check_fetch(setup, repo.url)
    yield await check_push(setup, repo.push_url or repo.url)
    if repository_name(repo.url, setup.settings.github):
        yield await check_github(setup, repo.url)


async def check_fetch(setup: Setup, url: str) -> Finding:
    remote = Remote(url, setup.logins)
    try:
        with TemporaryDirectory() as folder:
            command = ("ls-remote", "--symref", "--", remote.url)
            listing = await remote.read(Path(folder), *command, timeout=_SECONDS)
    except GitFailed as error:
        advice = CHECK_THE_ADDRESS
        if isinstance(error, LoginRefused):
            advice = error.advice
        raise Problem(f"Cannot fetch {remote.url} ({error}). {advice}") from None
    if refs.default_ref(listing.decode(errors="replace")) is None:
        raise Problem(f"{remote.url} has no branch yet. It needs a first commit.")
    return Finding("ok", f"git can fetch {remote.url}")


async def check_push(setup: Setup, url: str) -> Finding:
    """A dry run asks the server for the right to push, and then sends nothing."""
    if is_local(url) and not os.access(_git_folder(Path(url)), os.W_OK):  # git would not notice
        remedy = "It must be a repository that forkbot's user may write to."
        return Finding("warning", f"`!pr` cannot push to {url}. {remedy}")
    remote = Remote(url, setup.logins)
    try:
        with TemporaryDirectory() as folder:
            await create(Path(folder))
            command = ("push", "--dry-run", "--", remote.url, ":refs/heads/forkbot/doctor")
            await remote.write(Path(folder), *command, timeout=_SECONDS)
    except GitFailed as error:
        remedy = "Give the token or key write access, or set `push_url` to a fork."
        return Finding("warning", f"`!pr` cannot push to {remote.url} ({error}). {remedy}")
    return Finding("ok", f"git may push to {remote.url}")


def _git_folder(repository: Path) -> Path:
    return repository / ".git" if (repository / ".git").is_dir() else repository


async def check_github(setup: Setup, url: str) -> Finding:
    settings, token = setup.settings.github, setup.variables.get("GITHUB_TOKEN")
    name = repository_name(url, settings)
    if not (name and token):
        text = f"`!pr` cannot open a pull request. Set GITHUB_TOKEN in {setup.env_file}."
        return Finding("warning", text)
    async with httpx.AsyncClient() as client:
        api = Api(settings.api, token, client)
        try:
            name = await Endpoints(name, lambda: api).present_name()
        except Passing as problem:
            raise Unreachable(str(problem)) from None
    return Finding("ok", f"GitHub accepts GITHUB_TOKEN for {name}.")
