"""What Slack and other apps put in a message besides its text."""

from .markup import escape

ALERTS_USER, ALERTS_BOT, ALERTS_NAME = "U0ALERTS", "B0ALERTS", "Sentry"
ALERTS_APP, WEBHOOK_BOT = "A0ALERTS", "B0WEBHOOK"


def alert(title, fields):
    """The title is in a block and the fields are in a legacy attachment."""
    rows = [{"title": escape(name), "value": escape(str(value))} for name, value in fields.items()]
    return {
        "bot_id": ALERTS_BOT,
        "app_id": ALERTS_APP,
        "bot_profile": {"id": ALERTS_BOT, "name": ALERTS_NAME},
        "blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": escape(title)}}],
        "attachments": [{"id": 1, "color": "e03e2f", "fallback": escape(title), "fields": rows}],
    }


def webhook_post(text):
    """As Alertmanager posts through an incoming webhook: no user, no app id and no `text`."""
    card = {"id": 1, "color": "a30200", "fallback": escape(text), "text": escape(text)}
    return {"bot_id": WEBHOOK_BOT, "username": "Alertmanager", "attachments": [card]}


def share(post, message, author):
    """The attachment that forwards a post. `message` is that post's message object."""
    attachment = {
        "is_msg_unfurl": True,
        "is_share": True,
        "from_url": post.permalink,
        "channel_id": post.channel,
        "ts": post.id,
        "author_id": author.id,
        "author_name": author.name,
        "text": message["text"],
        "fallback": f"[today] {author.name}: {message['text']}",
        "footer": "Slack Conversation",
    }
    if "blocks" in message:
        attachment["message_blocks"] = [{"ts": post.id, "message": {"blocks": message["blocks"]}}]
    return attachment | {key: message[key] for key in message.keys() & {"files"}}


def pasted_table(*rows):
    """The attachment that the client makes of cells from a spreadsheet. `text` has none of it."""
    cells = [[{"type": "raw_text", "text": cell} for cell in row] for row in rows]
    table = {"type": "table", "block_id": "t0", "rows": cells}
    return {"id": 1, "fallback": "[no preview available]", "blocks": [table]}


def link_preview(url, text):
    """The attachment that an app gives a link to its site, a moment after the message is sent."""
    return {
        "id": 1,
        "is_app_unfurl": True,
        "app_unfurl_url": url,
        "bot_id": ALERTS_BOT,
        "fallback": "[no preview available]",
        "blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": escape(text)}}],
    }
