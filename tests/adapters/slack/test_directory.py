"""Who counts as a member, and for how long that is believed."""

from dataclasses import replace

import pytest

from adapters.slack.api import SlackApi
from adapters.slack.directory import BotIdentity, SlackDirectory, parse_person
from tests.standins.slack.workspace import BOT_ID, BOT_USER, TEAM, URL


def grid(*teams, organisation="E1"):
    return {"enterprise_user": {"enterprise_id": organisation, "teams": list(teams)}}


@pytest.mark.parametrize(
    ("user", "member"),
    [
        ({}, True),
        ({"is_restricted": True}, False),
        ({"is_ultra_restricted": True}, False),
        ({"is_stranger": True}, False),
        ({"is_bot": True}, False),
        ({"deleted": True}, False),
        ({"id": "USLACKBOT"}, False),
        ({"team_id": "T2"}, False),
        ({"team_id": None}, False),
        ({"team_id": None} | grid("T2", "T1"), True),
        ({"team_id": "T2"} | grid("T2", "T1"), True),
        ({"team_id": "T2"} | grid("T2"), False),
        ({"is_restricted": True} | grid("T1"), False),
    ],
)
def test_only_full_members_of_our_workspace_are_members(user, member):
    assert parse_person({"id": "U1", "team_id": "T1"} | user, "T1").member is member


def test_an_app_installed_for_an_organisation_counts_all_its_workspaces():
    assert parse_person({"id": "U1"} | grid("T2"), "E1").member
    assert not parse_person({"id": "U1"} | grid("T3", organisation="E2"), "E1").member


def test_a_person_without_a_display_name_goes_by_their_real_one():
    user = {"id": "U1", "name": "ada", "profile": {"display_name": "", "real_name": "Ada L"}}
    assert parse_person(user, "T1").name == "Ada L"


@pytest.fixture
def directory(clock, slack):
    me = BotIdentity(BOT_USER, "forkbot", TEAM, "Acme", URL, BOT_ID)
    return SlackDirectory(SlackApi(slack.api_url, slack.env["SLACK_BOT_TOKEN"]), me)


async def test_changes_of_access_show_within_three_minutes(slack, directory, clock):
    async def seen():
        person = await directory.person(slack.alice)
        return person.member, await directory.is_shared(slack.channel)

    assert await seen() == (True, False)
    users, channels = slack.workspace.users, slack.workspace.channels
    users[slack.alice] = replace(users[slack.alice], kind="guest")
    channels[slack.channel] = replace(channels[slack.channel], shared=True)
    assert await seen() == (True, False)
    clock[0] = 180
    assert await seen() == (False, True)


async def test_public_channels_are_named_and_private_ones_are_not(slack, directory):
    public, private = slack.channel, slack.add_channel(private=True)
    names = await directory.names([f"#{public}", f"#{private}", f"@{BOT_USER}"])
    assert list(names.values()) == [public.lower(), private, "forkbot"]
