"""What a request's arguments name, or the refusal that Slack gives for it."""

from tests.standins.chat import BOT

from .rules import Refusal


def find_user(slack, args):
    if user := slack.workspace.users.get(args.get("user")):
        return user
    raise Refusal("user_not_found", args.get("user"))


def find_channel(slack, args):
    channel = slack.workspace.channels.get(args.get("channel"))
    if not channel or (channel.private and not channel.has_bot):
        raise Refusal("channel_not_found", args.get("channel"))
    return channel


def joined_channel(slack, args):
    channel = find_channel(slack, args)
    if not channel.has_bot:
        raise Refusal("not_in_channel", channel.id)
    return channel


def open_channel(slack, args):
    channel = joined_channel(slack, args)
    if channel.archived:
        raise Refusal("is_archived", channel.id)
    return channel


def find_post(slack, args, key):
    channel, post = open_channel(slack, args), slack.workspace.find(args.get(key))
    if not post or post.deleted or post.channel != channel.id:
        raise Refusal("message_not_found", args.get(key))
    return post


def own_post(slack, args, error):
    post = find_post(slack, args, "ts")
    if post.author != BOT:
        raise Refusal(error, post.id)
    return post


def find_root(slack, args):
    if not (ts := args.get("thread_ts")):
        return None
    post = slack.workspace.find(ts)
    if not post or post.channel != args["channel"]:
        raise Refusal("invalid_thread_ts", ts)
    if post.deleted and not slack.workspace.replies(post):
        return None  # Slack takes the message all the same, and shows it in the channel
    if post.thread:
        slack.refused.append(f"thread_ts {ts} is a reply, and threads do not nest")
        return slack.workspace.find(post.thread)
    return post
