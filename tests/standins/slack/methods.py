"""The Web API methods. Each takes the stand-in and the arguments, and answers or refuses."""

from tests.standins.chat import BOT

from . import pages
from .apps import ALERTS_BOT, ALERTS_NAME
from .finding import (
    find_channel,
    find_post,
    find_root,
    find_user,
    joined_channel,
    open_channel,
    own_post,
)
from .markup import break_links
from .pages import flag
from .rules import Content, Refusal, read_content
from .workspace import APP, BOT_ID, BOT_USER, TEAM, URL, SlackPost


def auth_test(slack, args):
    return {"url": URL, "team": "Acme", "team_id": TEAM, "user_id": BOT_USER, "bot_id": BOT_ID}


def open_connection(slack, args):
    answer = {"url": f"ws://{slack.address}/socket"}
    if not slack.sockets.turned_on:  # the socket opens all the same, and carries no events
        answer["response_metadata"] = {"messages": ["[WARN] Socket Mode is not turned on."]}
    return answer


def user_info(slack, args):
    user = find_user(slack, args)
    return {
        "user": {
            "id": user.id,
            "team_id": user.team,
            "name": user.name.lower(),
            "real_name": user.name,
            "profile": {"display_name": user.name, "real_name": user.name},
            "deleted": False,
            "is_bot": user.kind == "bot",
            "is_restricted": user.kind == "guest",
            "is_ultra_restricted": False,
        }
    }


def channel_info(slack, args):
    channel = find_channel(slack, args)
    if channel.partner:  # a direct conversation has none of the other fields
        return {"channel": {"id": channel.id, "is_im": True, "user": channel.partner}}
    return {
        "channel": {
            "id": channel.id,
            "name": channel.id.lower(),
            "is_im": False,
            "is_private": channel.private,
            "is_member": channel.has_bot,
            "is_archived": channel.archived,
            "is_ext_shared": channel.shared,
        }
    }


def channel_members(slack, args):
    channel = find_channel(slack, args)
    users = [BOT_USER, channel.partner] if channel.partner else slack.workspace.users
    present = [user for user in users if user not in channel.left]
    return pages.members(present, args, slack.items_in_a_page)


def bot_info(slack, args):
    if args.get("bot") == BOT_ID:
        return {"bot": {"id": BOT_ID, "name": "forkbot", "deleted": False, "app_id": APP}}
    if args.get("bot") != ALERTS_BOT:
        raise Refusal("bot_not_found", args.get("bot"))
    return {"bot": {"id": ALERTS_BOT, "name": ALERTS_NAME, "deleted": False}}


def file_info(slack, args):
    return {"file": slack.files.info(args.get("file"))}


def thread_replies(slack, args):
    channel, post = joined_channel(slack, args), slack.workspace.find(args.get("ts"))
    later = slack.workspace.replies(post) if post else []
    if not post or post.channel != channel.id or (post.deleted and not later):
        raise Refusal("thread_not_found", args.get("ts"))
    thread = [slack.workspace.describe(each) for each in (post, *later)]
    return pages.replies(thread, args, slack.replies_in_a_page)


def channel_history(slack, args):
    posts = slack.workspace.top_level(joined_channel(slack, args).id)
    return pages.history(list(map(slack.workspace.describe, posts)), args, slack.items_in_a_page)


def own_channels(slack, args):
    return pages.conversations(slack.workspace.channels.values(), args, slack.items_in_a_page)


def post_message(slack, args):
    channel, content = open_channel(slack, args), read_content(args)
    root = find_root(slack, args)
    post = slack.workspace.publish(BOT, channel.id, root and root.id, content)
    previews = flag(args, "unfurl_links", True) or flag(args, "unfurl_media", True)
    record_effects(slack, content, args, previews=previews)
    return {"channel": channel.id, "ts": post.id, "message": slack.workspace.describe(post)}


def update(slack, args):
    post = own_post(slack, args, "cant_update_message")
    if "text" not in args:  # old blocks survive only an update that brings no text either
        args = {"text": post.content.text, "blocks": post.content.blocks} | args
    elif (size := len(args["text"].encode())) > 4000:
        raise Refusal("msg_too_long", f"{size} bytes")
    elif args.get("parse") != "none":
        args = args | {"text": break_links(args["text"])}
    content = read_content(args)
    slack.workspace.edit(post, content)
    record_effects(slack, content, args, previews=True)  # this method has no flags against them
    return {"channel": post.channel, "ts": post.id, "text": content.text}


def delete(slack, args):
    post = own_post(slack, args, "cant_delete_message")
    slack.workspace.delete(post)
    return {"channel": post.channel, "ts": post.id}


def post_ephemeral(slack, args):
    channel, ts = open_channel(slack, args), slack.workspace.new_ts()
    user, content, root = find_user(slack, args), read_content(args), find_root(slack, args)
    if root and not slack.workspace.replies(root):
        slack.refused.append("chat.postEphemeral: accepted, but unseen in a thread with no replies")
    else:
        slack.ephemeral_replies.append((user.id, content.shown))
        slack.ephemeral_posts.append(SlackPost(ts, channel.id, root and root.id, BOT, ""))
        slack.ephemeral_posts[-1].show(content)
    return {"message_ts": ts}


def add_reaction(slack, args):
    post, name = find_post(slack, args, "timestamp"), args.get("name", "")
    if not name or not name.isascii() or name.startswith(":"):
        raise Refusal("invalid_name", name)
    if name in post.reactions:
        raise Refusal("already_reacted", name)
    post.reactions.append(name)
    return {}


def get_upload_url(slack, args):
    file_id = slack.uploads.announce(args)
    return {"file_id": file_id, "upload_url": f"http://{slack.address}/upload/{file_id}"}


def complete_upload(slack, args):
    if args.keys() & {"initial_comment", "blocks", "channels"} or "channel_id" not in args:
        raise Refusal("unsupported", "the stand-in takes only bare files, for one channel_id")
    args = args | {"channel": args["channel_id"]}
    channel, root = open_channel(slack, args), find_root(slack, args)
    uploads = slack.uploads.complete(args)
    files = {upload.name: upload.data for upload in uploads.values()}
    post = slack.workspace.publish(
        BOT, channel.id, root and root.id, Content(), "file_share", files
    )
    slack.files.by_id |= dict(zip(uploads, post.stored, strict=False))
    return {"files": [{"id": file_id, "title": each.name} for file_id, each in uploads.items()]}


METHODS = {
    "apps.connections.open": open_connection,
    "auth.test": auth_test,
    "bots.info": bot_info,
    "chat.delete": delete,
    "chat.postEphemeral": post_ephemeral,
    "chat.postMessage": post_message,
    "chat.update": update,
    "conversations.history": channel_history,
    "conversations.info": channel_info,
    "conversations.members": channel_members,
    "conversations.replies": thread_replies,
    "files.completeUploadExternal": complete_upload,
    "files.getUploadURLExternal": get_upload_url,
    "files.info": file_info,
    "reactions.add": add_reaction,
    "users.conversations": own_channels,
    "users.info": user_info,
}


def record_effects(slack, content, args, *, previews):
    """Note whom a message pings and what it has Slack fetch, each once."""
    pieces = list(content.mrkdwn(parse=args.get("parse"), link_names=flag(args, "link_names")))
    slack.pings += dict.fromkeys(who for piece in pieces for who in piece.pings())
    if previews:
        slack.unfurls += dict.fromkeys(url for piece in pieces for url in piece.unfurls())
