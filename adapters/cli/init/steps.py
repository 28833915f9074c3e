"""The step for the model: its name, its server and its key.

The step for Slack and Discord: the app, its tokens, and who may use it.

The step for the repository: its address, a token for GitHub, and its commands.

The steps in their order, and what comes after them.
"""

import re
import shlex
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from adapters.cli.checkout import git_output, trusted_config
from adapters.cli.console import Console
from adapters.cli.doctor.checks import check_fetch, check_github, check_model
from adapters.cli.init import toolchains
from adapters.cli.init import toolchains as mirrors
from adapters.cli.init import writing as saving
from adapters.cli.init.questions import Flags, Interview, at_hand, keep, obtain, pasted
from adapters.cli.init.writing import Draft, require_fit_for_secrets
from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.settings import Config, load, resolve_repo_url
from adapters.cli.wiring import configured_platforms
from adapters.findings import Finding
from bot.forge.github.settings import repository_name
from bot.problem import Problem
from bot.providers.catalog import BUILT_IN, OFFLINE_MODEL, with_built_in
from bot.secrets import secrets_in
from bot.workspace.git.remote import public_url

_FLAG_MODEL = "--model with PROVIDER/MODEL, or a provider such as anthropic"


def set_up_model(interview: Interview) -> None:
    draft, given, url = interview.draft, interview.flags.model, interview.flags.base_url
    settings, secrets = dict(draft.settings), dict(draft.secrets)
    while True:
        try:
            provider = _choose(interview, given or _ask_model(interview), url)
        except Problem as problem:
            interview.object_to(problem)
        else:
            if _is_usable_model(interview, provider):
                return
        given = url = None  # or another vendor's key would go to that address
        draft.settings, draft.secrets = dict(settings), dict(secrets)


def _ask_model(interview: Interview) -> str:
    base = interview.draft.base
    tables = with_built_in(base.settings.providers)
    with_key = (
        f"{name}/{provider.default_model}"
        for name, provider in BUILT_IN.items()
        if tables[name].api_key_command or tables[name].api_key_env in base.variables
    )
    default = base.settings.model or next(with_key, None)
    if interview.can_ask:
        interview.screen.print(
            f"Providers: {', '.join(tables)}. Any other name is for a server with OpenAI's chat "
            "API, and `fake` needs no account."
        )
    return interview.ask("Provider, or PROVIDER/MODEL", _FLAG_MODEL, default)


def _choose(interview: Interview, answer: str, url: str | None) -> str:
    """Returns the provider of the model that the settings now have."""
    provider, _, model = answer.partition("/")
    tables = with_built_in(interview.draft.base.settings.providers)
    provider = provider if provider in tables else provider.lower()
    if provider not in tables and not re.fullmatch(r"[a-z][a-z0-9_-]*", provider):
        raise Problem(f"`{provider}` is no provider. Give {_FLAG_MODEL}.")
    if provider == "fake":
        model = model or OFFLINE_MODEL.partition("/")[2]
    elif url := url or ("" if provider in tables else _url(interview, provider)):
        interview.set(("providers", provider, "base_url"), url)
    usual = BUILT_IN[provider].default_model if provider in BUILT_IN else None
    model = model or usual or interview.ask("The model's name there", f"--model {provider}/MODEL")
    interview.set(("model",), f"{provider}/{model}")
    return (interview.draft.setup.settings.model or "").partition("/")[0]


def _url(interview: Interview, provider: str) -> str:
    question = f"`{provider}` is not built in. Its address, up to /v1 (Enter to go back)"
    if url := interview.ask(question, "--base-url", ""):
        return url
    raise Problem(
        f"There is no provider `{provider}`. Name one of those built in, or give --base-url."
    )


def _is_usable_model(interview: Interview, provider: str) -> bool:
    """Returns False if the person wants another model."""
    setup = interview.draft.setup
    table = with_built_in(setup.settings.providers).get(provider)
    is_new = provider not in with_built_in(interview.draft.base.settings.providers)
    name = table and table.api_key_env
    if table and is_new:
        name = f"{provider.upper().replace('-', '_')}_API_KEY"
    key, is_refused = at_hand(interview, name) if name else "", False
    while True:
        if name and not key:
            optional, instead = is_new or interview.can_ask, "none" if is_new else "another model"
            key = pasted(interview, name, "", optional=optional, instead=instead)
            if not (key or is_new):
                return False
        if name and key and is_new:
            interview.set(("providers", provider, "api_key_env"), name)
        setup = interview.draft.setup
        if name and key:
            setup = replace(setup, variables={**setup.variables, name: key})
        choice = "keep"
        if not interview.passes("the model", partial(_try, setup)):
            choices = ("key", "model", "keep") if name else ("model", "keep")
            choice = interview.choose("Change something, or keep it", "", choices, choices[0])
        if choice != "key":
            break
        key, is_refused = "", True
        interview.draft.settings.pop(("providers", provider, "api_key_env"), None)
    if choice == "keep" and name and key:
        keep(interview, name, key, after_refusal=is_refused)
    return choice == "keep"


async def _try(setup: Config) -> list[Finding]:
    return [finding async for finding in check_model(setup)]


if TYPE_CHECKING:
    from adapters.discord.doctor import Application

_CHOICES = ("slack", "discord", "both", "none")
_FLAG = f"--platform with one of {', '.join(_CHOICES)}"


def set_up(interview: Interview) -> None:
    flags, known = interview.flags, configured_platforms(interview.draft.base)
    default = "both" if len(known) > 1 else next(iter(known), None)
    chosen = (flags.platform or interview.choose("Platform", _FLAG, _CHOICES, default)).lower()
    if chosen not in _CHOICES:
        raise Problem(f"There is no platform `{chosen}`. Give {_FLAG}.")
    if (flags.allow_users or flags.allow_roles) and chosen not in ("discord", "both"):
        raise Problem(
            "--allow-user and --allow-role are for Discord. For Slack, see docs/slack.md."
        )
    if chosen in ("slack", "both"):
        _slack(interview)
    if chosen in ("discord", "both"):
        _discord(interview)
    if chosen == "none":
        interview.screen.print("`forkbot chat` and `forkbot ask` work without one.")


def _slack(interview: Interview) -> None:
    from adapters.slack.doctor import check_app_token, check_bot_token
    from adapters.slack.settings import creation_link

    settings = interview.draft.base.settings.slack
    directions = (
        f"Create the app with this link, which fills in its manifest:\n\n{creation_link()}\n\n"
        "Under OAuth & Permissions, install it and copy the Bot User OAuth Token."
    )
    bot_token = obtain(interview, "SLACK_BOT_TOKEN", directions, partial(check_bot_token, settings))
    directions = "Under Basic Information, generate an app-level token with connections:write."
    check = partial(check_app_token, settings, bot_token=bot_token)
    obtain(interview, "SLACK_APP_TOKEN", directions, check)
    if not settings.allow_users:
        interview.screen.print("Every full member may use it, unless you set `slack.allow_users`.")


def _discord(interview: Interview) -> None:
    from adapters.discord.doctor import PORTAL, check_application

    application: Application | None = None

    async def check(token: str) -> list[Finding]:
        nonlocal application
        application = await check_application(interview.draft.base.settings.discord, token)
        return application.findings

    directions = (
        f"Create an application at {PORTAL}\n"
        "On its Bot page, turn on Message Content Intent, then reset and copy the token."
    )
    obtain(interview, "DISCORD_TOKEN", directions, check)
    if application:
        interview.screen.print(f"Invite the bot to your server:\n\n{application.invite_link}\n")
    else:
        interview.screen.print("`forkbot doctor` will print the link that invites the bot.")
    _admit(interview, application)


def _admit(interview: Interview, application: "Application | None") -> None:
    flags, settings = interview.flags, interview.draft.base.settings.discord
    if flags.allow_users or flags.allow_roles or settings.allow_users or settings.allow_roles:
        _allow(interview, application, flags.allow_users, flags.allow_roles)
        return
    if not interview.can_ask:
        raise Problem(
            "On Discord, only listed people may use the bot. "
            "Give --allow-user owner, --allow-user ID or --allow-role ID."
        )
    owner = (
        f" `owner` stands for @{application.owner_name}, whose application it is."
        if application
        else ""
    )
    interview.screen.print(
        f"Only listed users and roles may use the bot.{owner} To copy an id, turn on Developer "
        "Mode in Discord's settings and right-click the user or role."
    )
    while True:
        users = interview.ask("User ids", "--allow-user", "owner" if application else "")
        roles = interview.ask("Role ids (Enter for none)", "--allow-role", "")
        try:
            if not (users + roles).strip(", "):
                raise Problem("Give at least one, or `serve` will not start.")
            _allow(interview, application, [users], [roles])
            return
        except Problem as problem:
            interview.object_to(problem)


def _allow(
    interview: Interview, application: "Application | None", users: list[str], roles: list[str]
) -> None:
    users, roles = (" ".join(ids).replace(",", " ").split() for ids in (users, roles))
    if "owner" in users:
        if application is None:
            raise Problem("Only Discord can say who the owner is. Give that user's id instead.")
        users[users.index("owner")] = application.owner_id
    for key, ids in ("allow_users", users), ("allow_roles", roles):
        interview.draft.settings.pop(("discord", key), None)  # of an earlier try
        if ids:
            interview.draft.set(("discord", key), ids)


_FLAG_REPOSITORY = "--repo with an address or a path"
_QUESTIONS = {
    "setup": "Command that installs its dependencies",
    "check": "Command that runs its tests",
}


def set_up_repository(interview: Interview) -> None:
    flags, known = interview.flags, interview.draft.base.repos
    if known and not flags.repo:
        interview.screen.print(f"The settings have {', '.join(known)}.")
    given = flags.repo or _ask(interview)
    while given and not _is_usable(interview, resolve_repo_url(given, Path.cwd())):
        given = _ask(interview)
    if not given:
        if flags.name or flags.setup or flags.check:
            raise Problem(f"--name, --setup and --check need {_FLAG_REPOSITORY}.")
        return
    name = _enter(interview, resolve_repo_url(given, Path.cwd()))
    for key, command in ("setup", flags.setup), ("check", flags.check):
        if command is None and not interview.draft.in_file(("repos", name, key)):
            command = interview.ask(f"{_QUESTIONS[key]} (Enter for none)", f"--{key}", "")
        if command:
            interview.set(("repos", name, key), command)


def _ask(interview: Interview) -> str:
    if interview.draft.base.repos:
        return interview.ask("Another one (Enter for none)", _FLAG_REPOSITORY, "").strip("'\"")
    here = git_output(Path.cwd(), "rev-parse", "--show-toplevel")
    guess = here and public_url(git_output(Path.cwd(), "remote", "get-url", "origin") or here)
    default = guess if guess and interview.can_ask else None
    return interview.ask("Address or path", _FLAG_REPOSITORY, default).strip("'\"")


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


_UNTOUCHED = "Nothing was written."


def guide(config: Path | None, flags: Flags) -> bool:
    screen, draft = Console(), Draft(trusted_config(load(config, may_be_new=True)))
    saving.require_writable(draft)
    interview = Interview(flags, draft, screen)
    start_logging(LogSettings(level="error"), screen.secrets)
    screen.print(f"This sets up {draft.base.file} and the .env beside it.")
    steps = [
        ("Chat platform", set_up),
        ("Repository", set_up_repository),
        ("Model", set_up_model),
        ("Sandbox", toolchains.set_up),
        ("Package mirrors", mirrors.set_up_mirrors),
    ]
    if flags.has_only_mirrors:
        steps = steps[-1:]
    try:
        for title, step in steps:
            screen.print()
            screen.print_heading(title)
            step(interview)
    except (KeyboardInterrupt, EOFError):
        print()  # the cursor is still behind a question
        screen.print(f"Stopped. {_UNTOUCHED}")
        return False
    except Problem as problem:
        screen.clear_status()
        raise Problem(f"{screen.sanitize(str(problem))}\n{_UNTOUCHED}") from None
    screen.print()
    if flags.has_only_mirrors and not draft.settings:
        screen.print(_UNTOUCHED)
        return True
    for deed in saving.save(draft):
        screen.print(deed)
    screen.print()
    screen.print(_next_steps(draft, config))
    return True


def _next_steps(draft: Draft, config: Path | None) -> str:
    setup, steps = draft.setup, {"doctor": "check everything"}
    for name, repo in setup.repos.items():
        if repo.setup or repo.check:
            steps[shlex.join(["doctor", "--repo", name])] = "try its commands in a sandbox"
    if "slack" in configured_platforms(setup):
        steps["serve"] = "then, in a Slack channel: /invite @forkbot"
    elif configured_platforms(setup):
        steps["serve"] = "then mention the bot in a channel"
    else:
        steps["chat"] = "talk to it in this terminal"
    command = "forkbot" if shutil.which("forkbot") == sys.argv[0] else sys.argv[0]
    program = shlex.join([command, "--config", str(config)] if config else [command])
    width = max(map(len, steps))
    return "Next:" + "".join(f"\n  {program} {s:{width}}  # {why}" for s, why in steps.items())
