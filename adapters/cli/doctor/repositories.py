"""Checks access to a repository, with git and through GitHub's API. It changes nothing there."""

import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from adapters.cli.settings.loading import Setup
from adapters.findings import Finding
from bot.branches.repos import RepoSettings
from bot.chat.platform import Unreachable
from bot.forge.addresses import repository_name
from bot.forge.failures import Passing
from bot.forge.github import GitHub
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
        if setup.variables.get("GITHUB_TOKEN"):
            yield await check_pull_requests(setup, repo)
    if not is_local(repo.url):
        yield await check_author(setup, repo.url)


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
        remedy = (
            'Give the token or key write access ("Contents: write" for a fine-grained token), '
            "or push to a fork, as docs/reference/pull-requests.md describes."
        )
        return Finding("warning", f"`!pr` cannot push to {remote.url} ({error}). {remedy}")
    return Finding("ok", f"git may push to {remote.url}")


def _git_folder(repository: Path) -> Path:
    return repository / ".git" if (repository / ".git").is_dir() else repository


async def check_github(setup: Setup, url: str) -> Finding:
    async with _connected(setup) as github:
        if not (github.has_token and (repository := github.repository(url))):
            text = f"`!pr` cannot open a pull request. Set GITHUB_TOKEN in {setup.env_file}."
            return Finding("warning", text)
        return Finding("ok", f"GitHub accepts GITHUB_TOKEN for {await repository.present_name()}.")


async def check_pull_requests(setup: Setup, repo: RepoSettings) -> Finding:
    async with _connected(setup) as github:
        base, head = github.repository(repo.url), github.repository(repo.push_url or repo.url)
        try:
            if not (base and head):
                raise Problem(f"`push_url` is not on {github.settings.url}.")
            await base.require_right_to_open_pulls(head)
        except Passing:
            raise
        except Problem as problem:
            return Finding("warning", f"`!pr` cannot open a pull request. {problem}")
        return Finding("ok", f"GITHUB_TOKEN may open pull requests in {base.name}.")


async def check_author(setup: Setup, url: str) -> Finding:
    async with _connected(setup) as github:
        if author := await github.commit_author(url):
            return Finding("ok", f"Commits are by {author}.")
    remedy = "If the remote has rules for authors, set `commit_author` in [github]."
    return Finding("ok", f"Commits are by forkbot, with no account. {remedy}")


@asynccontextmanager
async def _connected(setup: Setup) -> AsyncIterator[GitHub]:
    async with httpx.AsyncClient() as client:
        try:
            yield GitHub(setup.settings.github, setup.variables.get("GITHUB_TOKEN"), client)
        except Passing as problem:
            raise Unreachable(str(problem)) from None
