"""What Slack makes of mrkdwn. Where its behaviour is undocumented, this assumes the worst."""

import html
import re
from dataclasses import dataclass

URL = r"https?://[^\s<>|]*[^\s<>|.,;:!?)'\"`*]"
MARKUP = re.compile(r"<[^<>]*>")
LINK = re.compile(r"<(https?://[^<>|]+)(?:\|([^<>]*))?>")
MENTION = re.compile(r"<(?:@|!subteam\^)(\w+)(?:\|[^<>]*)?>")
BROADCAST = re.compile(r"<!(?:channel|here|everyone)(?:\|[^<>]*)?>")
BARE_BROADCAST = re.compile(r"(?<!\w)@(?:channel|here|everyone)\b")
CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
EMOJI = re.compile(r":[\w+'-]+:")  # any name, since a workspace can add its own


def emoji(text):
    """The names that Slack would draw as pictures: in labels and within words too, not in code."""
    return EMOJI.findall(CODE.sub(" ", LINK.sub(lambda link: link[2] or link[1], text)))


def escape(text):
    return html.escape(text, quote=False)


def unescape(text):
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def as_typed(text):
    """Encode a person's text as their client does: only mentions and addresses become markup."""

    def encode(match):
        if match["url"]:
            return f"<{escape(match[0])}>"
        return match["mention"] or escape(match[0])

    return re.sub(rf"(?P<mention><@U[A-Z0-9]+>)|(?P<url>{URL})|[&<>]", encode, text)


def break_links(text):
    """What chat.update does to `text` unless it is given parse=none."""
    return LINK.sub(lambda link: f"&lt;{link[0][1:-1]}&gt;" if link[2] else link[0], text)


@dataclass(frozen=True)
class Mrkdwn:
    """A piece of text, and whether Slack looks for names and addresses outside its markup."""

    text: str
    finds_names: bool
    finds_urls: bool

    @property
    def bare(self):
        return MARKUP.sub(" ", self.text)

    def pings(self):
        yield from MENTION.findall(self.text)
        if BROADCAST.search(self.text) or (self.finds_names and BARE_BROADCAST.search(self.bare)):
            yield "everyone"

    def unfurls(self):
        for url, label in LINK.findall(self.text):
            # A label that is part of its address marks a reference, which is never previewed.
            if not label or label not in url.partition("://")[2]:
                yield unescape(url)
        if self.finds_urls:
            yield from re.findall(URL, unescape(self.bare))
