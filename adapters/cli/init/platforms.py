"""The step for Slack and Discord: the app, its tokens, and who may use it."""

from functools import partial
from typing import TYPE_CHECKING

from adapters.cli.init.credentials import obtain
from adapters.cli.init.interview import Interview
from adapters.cli.wiring import in_use
from adapters.findings import Finding
from bot.problem import Problem

if TYPE_CHECKING:
    from adapters.discord.checkup import Application

_CHOICES = ("slack", "discord", "both", "none")
_FLAG = f"--platform with one of {', '.join(_CHOICES)}"


def set_up(interview: Interview) -> None:
    flags, known = interview.flags, in_use(interview.draft.base)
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
        interview.screen.say("`forkbot chat` and `forkbot ask` work without one.")


def _slack(interview: Interview) -> None:
    from adapters.slack.checkup import check_app_token, check_bot_token
    from adapters.slack.manifest import creation_link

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
        interview.screen.say("Every full member may use it, unless you set `slack.allow_users`.")


def _discord(interview: Interview) -> None:
    from adapters.discord.checkup import PORTAL, check_application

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
        interview.screen.say(f"Invite the bot to your server:\n\n{application.invite_link}\n")
    else:
        interview.screen.say("`forkbot doctor` will print the link that invites the bot.")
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
    interview.screen.say(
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
