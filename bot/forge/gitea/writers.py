"""Finds out who has write access, which Gitea tells outright only to an administrator."""

from contextlib import suppress
from urllib.parse import quote

from bot.forge.errors import AccessDenied, InvalidRequest, NotFound
from bot.forge.gitea import payloads
from bot.forge.gitea.client import GiteaClient


async def may_write(client: GiteaClient, login: str) -> bool:
    """Return whether someone may push. Raise `AccessDenied` if the token cannot tell."""
    person, what, level = quote(login, safe=""), "people's roles", None
    try:
        path = f"collaborators/{person}/permission"
        level = (await client.get(payloads.Permission, path, what)).permission
    except NotFound:
        return False
    except AccessDenied:
        pass
    if level in payloads.WRITE_LEVELS:
        return True
    # The level leaves out what a team grants for code alone. The assignees are all who may write,
    # and also the members of teams that only read.
    assignees = await client.get_whole(payloads.GiteaUser, "assignees", what)
    if login.lower() not in {each.login.lower() for each in assignees}:
        return False
    teams: list[payloads.GiteaTeam] = []
    with suppress(InvalidRequest):  # 405, for a repository that a person owns
        teams = await client.get_whole(payloads.GiteaTeam, "teams", "the teams")
    if all(team.writes_code for team in teams):
        return True
    is_certain = level is not None
    for team in teams:
        if team.writes_code and not (level and team.permission in payloads.WRITE_LEVELS):
            is_member = await _is_member(client, team, person)
            if is_member:
                return True
            is_certain &= is_member is not None
    if is_certain:
        return False
    raise AccessDenied(
        f"Gitea does not tell the token whether {login} may write to {client.name}, as a team "
        "there only reads. Make the token's account an administrator of the repository and a "
        "member of each team that writes to it, and give the token `read:organization`."
    )


async def _is_member(client: GiteaClient, team: payloads.GiteaTeam, person: str) -> bool | None:
    """Return whether someone is in a team, or None if the team is hidden from the token."""
    path, what = f"teams/{team.id}", f"the team {team.name}"
    try:
        await client.api.get(payloads.Payload, path, what)
    except (AccessDenied, NotFound):
        return None
    try:
        await client.api.get(payloads.Payload, f"{path}/members/{person}", what)
    except NotFound:
        return False
    return True
