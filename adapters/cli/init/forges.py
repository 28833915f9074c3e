"""`init`'s questions about a repository's forge: which one it is, and how forkbot logs in there."""

import re
from dataclasses import replace
from urllib.parse import urlsplit

from adapters.cli.doctor.checks import check_forge
from adapters.cli.init.questions import Interview
from adapters.findings import Finding
from bot.forge.github.settings import GitHubSettings
from bot.forge.settings import ForgeSettings
from bot.git_urls import is_local, public_url
from bot.problem import Problem

_FORGES = ("github", "gitlab", "gitea", "none")
_FORGE_OPTION = f"--forge with one of {', '.join(_FORGES)}"
_HOST_NAMES = {"github": r"github|\bghe\b", "gitlab": "gitlab", "gitea": "gitea|forgejo|codeberg"}
_TOKEN_NEEDS = {
    "GitHub": "It needs to write Contents, Issues and Pull requests, and to read Actions and "
    "Commit statuses:\n{url}/settings/personal-access-tokens/new",
    "GitLab": "It needs the scope `api`, and its account the role Developer:\n"
    "{url}/-/user_settings/personal_access_tokens?name=forkbot&scopes=api",
    "Gitea": "It needs to write `repository` and `issue`, and to read `user`:\n"
    "{url}/user/settings/applications",
}


def set_up_forge(interview: Interview, url: str) -> None:
    """Find out a repository's forge, if it has one, and get the credentials for it."""
    table = _table_of(interview, url) or _ask_forge(interview, url)
    if isinstance(table, GitHubSettings) and _uses_app(interview, table):
        from adapters.cli.init.github_app import set_up_app

        set_up_app(interview, [url])
    elif interview.options.has_github_app:
        raise Problem(
            "A GitHub App needs a repository on GitHub. For GitHub Enterprise, give --forge github."
        )
    elif table and table.TOKEN_VARIABLE not in interview.draft.secrets:
        _obtain_token(interview, table, url)


def set_up_app_alone(interview: Interview) -> None:
    """Set up a GitHub App for the repositories that the settings already have."""
    from adapters.cli.init.github_app import set_up_app

    config = interview.draft.original
    urls = [url for repo in config.repos.values() for url in (repo.url, repo.push_url) if url]
    if not (urls := [*filter(config.settings.github.repository_name, dict.fromkeys(urls))]):
        raise Problem("A GitHub App needs a repository on GitHub. Give --repo with its address.")
    set_up_app(interview, urls)


def _table_of(interview: Interview, url: str) -> ForgeSettings | None:
    tables = interview.draft.to_config().settings.forges
    return next((table for table in tables if table.repository_name(url)), None)


def _ask_forge(interview: Interview, url: str) -> ForgeSettings | None:
    """Ask what an unknown server is, and put it into the draft. Nothing is sent to find out."""
    if is_local(url) or not (server := _likely_server(url)):
        return None
    # A guess would decide where a token is sent, so only a person may accept one.
    guesses = (kind for kind, name in _HOST_NAMES.items() if re.search(name, server))
    default = next(guesses, "none") if interview.can_ask else "none"
    question = f"What runs at {server}? Forgejo counts as gitea"
    kind = (interview.options.forge or "").lower()
    kind = kind or interview.choose(question, _FORGE_OPTION, _FORGES, default)
    if kind not in _FORGES:
        raise Problem(f"There is no forge `{kind}`. Give {_FORGE_OPTION}.")
    if kind == "none":
        interview.console.print("With no forge, `!pr` only pushes a branch.")
        return None
    config = interview.draft.original
    present: ForgeSettings | None = getattr(config.settings, kind)
    if present and any(present.repository_name(repo.url) for repo in config.repos.values()):
        raise Problem(f"forkbot serves one {present.TITLE} server, and that is {present.url}.")
    while True:
        try:
            if not interview.set((kind, "url"), interview.ask("Its web address", "", server)):
                return None
            if table := _table_of(interview, url):
                return table
            del interview.draft.settings[kind, "url"]
            raise Problem(
                f"{public_url(url)} is no repository there. `url` in [{kind}] must be all that "
                "comes before the repository's owner in the address of its page."
            )
        except Problem as problem:
            interview.reject_answer(problem)


def _likely_server(url: str) -> str | None:
    """Return the web address at which a git address's server most likely has its pages."""
    url = public_url(url)
    try:
        parts = urlsplit(url if "://" in url else f"ssh://{url.replace(':', '/', 1)}")
    except ValueError:
        return None
    if parts.scheme in ("http", "https"):
        return f"{parts.scheme}://{parts.netloc}"
    return parts.hostname and f"https://{parts.hostname}"


def _uses_app(interview: Interview, table: GitHubSettings) -> bool:
    """Return whether forkbot is to work as an App. Someone who has a token is not asked."""
    if table.app_id or interview.options.has_github_app:
        return True
    if not interview.can_ask or table.TOKEN_VARIABLE in interview.draft.to_config().variables:
        return False
    interview.console.print(
        "As a GitHub App, the bot works under its own name, and only where you install it. With a "
        "personal token, it works as that token's account."
    )
    return interview.choose("Log in to GitHub with", "", ("app", "token"), "app") == "app"


def _obtain_token(interview: Interview, table: ForgeSettings, url: str) -> None:
    variable, config = table.TOKEN_VARIABLE, interview.draft.to_config()

    async def try_token(token: str) -> list[Finding]:
        return [await check_forge(replace(config, variables={variable: token}), url)]

    directions = (
        f"A {table.TITLE} token lets the bot clone a private repository and open pull requests. "
        + _TOKEN_NEEDS[table.TITLE].format(url=table.url)
    )
    interview.obtain_secret(variable, directions, try_token, optional=True)
