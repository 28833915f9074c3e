"""Runs `forkbot init`, with its steps for the chat platform, the repository and the model.

The two steps that look at this machine are in `sandbox.py`. The repository's forge is in
`forges.py`, and its commands are in `commands.py`.
"""

import re
import shlex
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from adapters.cli.checkout import git_output, trusted_config
from adapters.cli.console import Console
from adapters.cli.doctor.checks import check_fetch, check_model
from adapters.cli.init.commands import set_up_commands, try_suggested_commands
from adapters.cli.init.forges import set_up_app_alone, set_up_forge
from adapters.cli.init.questions import InitOptions, Interview
from adapters.cli.init.sandbox import set_up_mirrors, set_up_toolchains
from adapters.cli.init.writing import ConfigDraft, require_safe_for_secrets, require_writable, save
from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.settings import Config, load, resolve_repo_url
from adapters.cli.wiring import configured_platforms
from adapters.findings import Finding
from bot.git_urls import public_url
from bot.problem import Problem
from bot.providers.catalog import OFFLINE_MODEL, with_built_in
from bot.providers.settings import BUILT_IN
from bot.secrets import secrets_in

if TYPE_CHECKING:
    from adapters.discord.doctor import Application

_NOTHING_WRITTEN = "Nothing was written."
_PLATFORMS = ("slack", "discord", "both", "none")
# What to give on the command line when there is no terminal to ask on.
_PLATFORM_OPTION = f"--platform with one of {', '.join(_PLATFORMS)}"
_REPO_OPTION = "--repo with an address or a path"
_MODEL_OPTION = "--model with PROVIDER/MODEL, or a provider such as anthropic"


def run_init(config_file: Path | None, options: InitOptions) -> bool:
    """Go through the steps and then write the files. Return False if the person leaves early."""
    console, draft = Console(), ConfigDraft(trusted_config(load(config_file, may_be_new=True)))
    require_writable(draft)
    interview = Interview(options, draft, console)
    start_logging(LogSettings(level="error"), console.secrets)
    console.print(f"This sets up {draft.original.file} and the .env beside it.")
    steps = [
        ("Chat platform", _set_up_platforms),
        ("Repository", _set_up_repository),
        ("Model", _set_up_model),
        ("Sandbox", set_up_toolchains),
        ("Package mirrors", set_up_mirrors),
    ]
    if options.has_only_mirrors:
        steps = steps[-1:]
    elif options.has_only_github_app:
        steps = [("GitHub App", set_up_app_alone)]
    try:
        for heading, step in steps:
            console.print()
            console.print_heading(heading)
            step(interview)
    except (typer.Abort, KeyboardInterrupt, EOFError):
        print()  # The cursor is still behind a question.
        console.print(f"Stopped. {_what_was_written(interview)}")
        return False
    except Problem as problem:
        console.clear_status()
        cause = console.sanitize(str(problem))
        raise Problem(f"{cause}\n{_what_was_written(interview)}") from None
    console.print()
    if options.has_only_mirrors and not draft.settings:
        console.print(_NOTHING_WRITTEN)
        return True
    for report in save(draft):
        console.print(report)
    console.print()
    try_suggested_commands(interview, config_file)
    console.print(_next_commands(draft.to_config(), config_file))
    return True


def _what_was_written(interview: Interview) -> str:
    if interview.has_saved_app:
        return "Only the GitHub App was saved. To go on with it, run `init` without --github-app."
    return _NOTHING_WRITTEN


def _next_commands(config: Config, config_file: Path | None) -> str:
    """Return the list of commands to run after `init`, ready to be copied."""
    commands, platforms = {"doctor": "check everything"}, configured_platforms(config)
    for name, repo in config.repos.items():
        if repo.setup or repo.check:
            commands[shlex.join(["doctor", "--repo", name])] = "try its commands in a sandbox"
    if "slack" in platforms:
        commands["serve"] = "then, in a Slack channel: /invite @forkbot"
    elif platforms:
        commands["serve"] = "then mention the bot in a channel"
    else:
        commands["chat"] = "talk to it in this terminal"
    program = "forkbot" if shutil.which("forkbot") == sys.argv[0] else sys.argv[0]
    prefix = shlex.join([program, "--config", str(config_file)] if config_file else [program])
    width = max(map(len, commands))
    lines = (f"  {prefix} {command:{width}}  # {why}" for command, why in commands.items())
    return "\n".join(["Next:", *lines])


def _set_up_platforms(interview: Interview) -> None:
    """Ask which chat platforms to use, and for each one's tokens and users."""
    options, known = interview.options, configured_platforms(interview.draft.original)
    default = "both" if len(known) > 1 else next(iter(known), None)
    chosen = options.platform or interview.choose("Platform", _PLATFORM_OPTION, _PLATFORMS, default)
    chosen = chosen.lower()
    if chosen not in _PLATFORMS:
        raise Problem(f"There is no platform `{chosen}`. Give {_PLATFORM_OPTION}.")
    if (options.allow_users or options.allow_roles) and chosen not in ("discord", "both"):
        raise Problem(
            "--allow-user and --allow-role are for Discord. For Slack, see docs/slack.md."
        )
    if chosen in ("slack", "both"):
        _set_up_slack(interview)
    if chosen in ("discord", "both"):
        _set_up_discord(interview)
    if chosen == "none":
        interview.console.print("`forkbot chat` and `forkbot ask` work without one.")


def _set_up_slack(interview: Interview) -> None:
    from adapters.slack.doctor import check_app_token, check_bot_token
    from adapters.slack.settings import creation_link

    settings = interview.draft.original.settings.slack
    bot_token = interview.obtain_secret(
        "SLACK_BOT_TOKEN",
        f"Create the app with this link, which fills in its manifest:\n\n{creation_link()}\n\n"
        "Under OAuth & Permissions, install it and copy the Bot User OAuth Token.",
        partial(check_bot_token, settings),
    )
    interview.obtain_secret(
        "SLACK_APP_TOKEN",
        "Under Basic Information, generate an app-level token with connections:write.",
        partial(check_app_token, settings, bot_token=bot_token),
    )
    if not settings.allow_users:
        interview.console.print("Every full member may use it, unless you set `slack.allow_users`.")


def _set_up_discord(interview: Interview) -> None:
    from adapters.discord.doctor import PORTAL, check_application

    application: Application | None = None  # It stays None if the token is not verified.

    async def check(token: str) -> list[Finding]:
        nonlocal application
        application = await check_application(interview.draft.original.settings.discord, token)
        return application.findings

    directions = (
        f"Create an application at {PORTAL}\n"
        "On its Bot page, turn on Message Content Intent, then reset and copy the token."
    )
    interview.obtain_secret("DISCORD_TOKEN", directions, check)
    if application:
        interview.console.print(f"Invite the bot to your server:\n\n{application.invite_link}\n")
    else:
        interview.console.print("`forkbot doctor` will print the link that invites the bot.")
    _ask_discord_access(interview, application)


def _ask_discord_access(interview: Interview, application: "Application | None") -> None:
    """Ask who may use the bot on Discord, unless the options or the settings already say."""
    options, draft = interview.options, interview.draft
    settings = draft.original.settings.discord
    if options.allow_users or options.allow_roles or settings.allow_users or settings.allow_roles:
        _set_discord_access(draft, application, options.allow_users, options.allow_roles)
        return
    if not interview.can_ask:
        raise Problem(
            "On Discord, only listed people may use the bot. "
            "Give --allow-user owner, --allow-user ID or --allow-role ID."
        )
    owner = ""
    if application:
        owner = f" `owner` stands for @{application.owner_name}, whose application it is."
    interview.console.print(
        f"Only listed users and roles may use the bot.{owner} To copy an id, turn on Developer "
        "Mode in Discord's settings and right-click the user or role."
    )
    while True:
        users = interview.ask("User ids", "--allow-user", "owner" if application else "")
        roles = interview.ask("Role ids (Enter for none)", "--allow-role", "")
        try:
            if not (users + roles).strip(", "):
                raise Problem("Give at least one, or `serve` will not start.")
            _set_discord_access(draft, application, [users], [roles])
            return
        except Problem as problem:
            interview.reject_answer(problem)


def _set_discord_access(
    draft: ConfigDraft, application: "Application | None", users: list[str], roles: list[str]
) -> None:
    """Put ids into the draft. Each entry may hold several, between commas or spaces."""
    users, roles = (" ".join(ids).replace(",", " ").split() for ids in (users, roles))
    if "owner" in users:
        if application is None:
            raise Problem("Only Discord can say who the owner is. Give that user's id instead.")
        users[users.index("owner")] = application.owner_id
    for key, ids in ("allow_users", users), ("allow_roles", roles):
        draft.settings.pop(("discord", key), None)  # An earlier try may have set it.
        if ids:
            draft.set(("discord", key), ids)


def _set_up_repository(interview: Interview) -> None:
    """Ask for a repository's address, the credentials for its forge, and its commands."""
    options, known = interview.options, interview.draft.original.repos
    if known and not options.repo:
        interview.console.print(f"The settings have {', '.join(known)}.")
    answer = options.repo or _ask_repo_url(interview)
    while answer and not _verify_repository(interview, resolve_repo_url(answer, Path.cwd())):
        answer = _ask_repo_url(interview)
    if not answer:
        if options.name or options.setup or options.check:
            raise Problem(f"--name, --setup and --check need {_REPO_OPTION}.")
        if options.has_github_app:
            set_up_app_alone(interview)
        return
    url = resolve_repo_url(answer, Path.cwd())
    set_up_commands(interview, _add_repository(interview, url), url)


def _ask_repo_url(interview: Interview) -> str:
    """Ask for an address. For the first repository, the default is the current checkout's."""
    if interview.draft.original.repos:
        return interview.ask("Another one (Enter for none)", _REPO_OPTION, "").strip("'\"")
    here = git_output(Path.cwd(), "rev-parse", "--show-toplevel")
    guess = here and public_url(git_output(Path.cwd(), "remote", "get-url", "origin") or here)
    default = guess if guess and interview.can_ask else None
    return interview.ask("Address or path", _REPO_OPTION, default).strip("'\"")


def _verify_repository(interview: Interview, url: str) -> bool:
    """Get the forge's credentials, try to fetch, and return whether to use the address."""
    draft, original = interview.draft, interview.draft.original
    if passwords := secrets_in(url):
        interview.mask(*passwords)
        require_safe_for_secrets(original.file)

    async def try_fetch() -> list[Finding]:
        return [await check_fetch(draft.to_config(), url)]

    set_up_forge(interview, url)
    can_fetch = interview.verify("the repository", try_fetch)
    return can_fetch or interview.confirm("Use it anyway?", default=False)


def _add_repository(interview: Interview, url: str) -> str:
    """Put a repository into the draft unless the settings have it, and return its name."""
    existing = [name for name, repo in interview.draft.original.repos.items() if repo.url == url]
    last_part = re.split("[/:]", url.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
    default = existing[0] if existing else re.sub(r"[^\w.-]+", "-", last_part) or "repo"
    name = interview.options.name or default
    while True:
        if not re.fullmatch(r"[\w.-]+", name):
            problem = Problem(f"`{name}` must be one word, since people type repo:NAME.")
            interview.reject_answer(problem)
        elif name in existing or interview.set(("repos", name, "url"), url):
            return name
        name = interview.ask("Another name for it", "--name")


def _set_up_model(interview: Interview) -> None:
    """Ask for a model, its server and its key, until the person keeps one."""
    draft, answer, url = interview.draft, interview.options.model, interview.options.base_url
    settings_before, secrets_before = dict(draft.settings), dict(draft.secrets)
    while True:
        try:
            provider = _set_model(interview, answer or _ask_model(interview), url)
        except Problem as problem:
            interview.reject_answer(problem)
        else:
            if _set_up_key(interview, provider):
                return
        # Forget this try's address too, or the next vendor's key would be sent there.
        answer = url = None
        draft.settings, draft.secrets = dict(settings_before), dict(secrets_before)


def _ask_model(interview: Interview) -> str:
    """Ask for a model. The default is the settings' own, or else that of a vendor with a key."""
    original = interview.draft.original
    tables = with_built_in(original.settings.providers)
    with_key = (
        f"{name}/{provider.default_model}"
        for name, provider in BUILT_IN.items()
        if provider.default_model
        if tables[name].api_key_command or tables[name].api_key_env in original.variables
    )
    default = original.settings.model or next(with_key, None)
    if interview.can_ask:
        interview.console.print(
            f"Providers: {', '.join(tables)}. Any other name is for a server with OpenAI's chat "
            "API, and `fake` needs no account."
        )
    return interview.ask("Provider, or PROVIDER/MODEL", _MODEL_OPTION, default)


def _set_model(interview: Interview, answer: str, url: str | None) -> str:
    """Put the model and its server into the draft, and return the provider that is now in use.

    That is another provider than the answer's if the person keeps the model of the settings.
    """
    provider, _, model = answer.partition("/")
    tables = with_built_in(interview.draft.original.settings.providers)
    provider = provider if provider in tables else provider.lower()
    if provider not in tables and not re.fullmatch(r"[a-z][a-z0-9_-]*", provider):
        raise Problem(f"`{provider}` is no provider. Give {_MODEL_OPTION}.")
    if provider == "fake":
        model = model or OFFLINE_MODEL.partition("/")[2]
    elif url := url or ("" if provider in tables else _ask_base_url(interview, provider)):
        interview.set(("providers", provider, "base_url"), url)
    usual = BUILT_IN[provider].default_model if provider in BUILT_IN else None
    model = model or usual or interview.ask("The model's name there", f"--model {provider}/MODEL")
    interview.set(("model",), f"{provider}/{model}")
    return (interview.draft.to_config().settings.model or "").partition("/")[0]


def _ask_base_url(interview: Interview, provider: str) -> str:
    question = f"`{provider}` is not built in. Its address, up to /v1 (Enter to go back)"
    if url := interview.ask(question, "--base-url", ""):
        return url
    raise Problem(
        f"There is no provider `{provider}`. Name one of those built in, or give --base-url."
    )


def _set_up_key(interview: Interview, provider: str) -> bool:
    """Get the provider's key and try the model. Return False if the person wants another model.

    A provider that this run of `init` adds may need no key, so for such a one the key is optional.
    """
    draft, key_setting = interview.draft, ("providers", provider, "api_key_env")
    table = with_built_in(draft.to_config().settings.providers).get(provider)
    is_new = provider not in with_built_in(draft.original.settings.providers)
    variable = table and table.api_key_env
    if table and is_new:
        variable = f"{provider.upper().replace('-', '_')}_API_KEY"
    key, was_refused = interview.find_secret(variable) if variable else "", False
    while True:
        if variable and not key:
            key = interview.ask_secret(
                variable,
                "",
                optional=is_new or interview.can_ask,
                empty_means="none" if is_new else "another model",
            )
            if not (key or is_new):
                return False
        if variable and key and is_new:
            interview.set(key_setting, variable)
        config = draft.to_config()
        if variable and key:
            config = replace(config, variables={**config.variables, variable: key})
        choice = "keep"
        if not interview.verify("the model", partial(_try_model, config)):
            choices = ("key", "model", "keep") if variable else ("model", "keep")
            choice = interview.choose("Change something, or keep it", "", choices, choices[0])
        if choice != "key":
            break
        key, was_refused = "", True
        draft.settings.pop(key_setting, None)
    if choice == "keep" and variable and key:
        interview.set_secret(variable, key, after_refusal=was_refused)
    return choice == "keep"


async def _try_model(config: Config) -> list[Finding]:
    return [finding async for finding in check_model(config)]
