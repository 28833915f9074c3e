"""The payloads of commands, clicks and shortcuts."""

from .markup import as_typed
from .workspace import TEAM

# Conversations between people, which the bot cannot see and nobody can `/invite` it to.
COLLEAGUES, GROUP = "D0COLLEAGUES", "C0GROUP"


def slash(workspace, user, text, channel):
    return {
        "command": "/forkbot",
        "text": as_typed(text),
        "team_id": TEAM,
        "user_id": user,
        "user_name": workspace.users[user].name.lower(),
        "channel_id": channel,
        "channel_name": _name_of(channel),
    }


def click(workspace, user, post, label):
    assert label in post.buttons, f"No {label!r} button among {post.buttons}."
    button = post.content.buttons[post.buttons.index(label)]
    container = {"type": "message", "message_ts": post.id, "channel_id": post.channel}
    if post.thread:
        container["thread_ts"] = post.thread
    action = {"action_id": "unnamed", "action_ts": workspace.new_ts(), **button}
    payload = _on(
        workspace, user, post, type="block_actions", container=container, actions=[action]
    )
    if not workspace.find(post.id):  # Slack keeps no ephemeral message, so it sends none back
        container["is_ephemeral"] = True
        del payload["message"]
    return payload


def menu(workspace, user, post):
    return _on(workspace, user, post, type="message_action", callback_id="fork", message_ts=post.id)


def _name_of(channel):
    if channel == GROUP:
        return "mpdm-alice--bob--grace-1"
    return "directmessage" if channel.startswith("D") else channel.lower()


def _on(workspace, user, post, **details):
    person = workspace.users[user]
    return details | {
        "team": {"id": TEAM, "domain": "acme"},
        "user": {"id": user, "username": person.name.lower(), "team_id": person.team},
        "channel": {"id": post.channel, "name": _name_of(post.channel)},
        "message": workspace.describe(post),
    }
