"""Finds and runs quick actions, by the rules of GitLab's lib/gitlab/quick_actions/extractor.rb."""

import re

from markdown_it import MarkdownIt

from .world import DRAFT, MergeRequest, Note

_NAMES = "merge|close|approve|label|title|ready|draft|assign|shrug"
_COMMAND = re.compile(
    rf"(?s:`.+?`|^<[^>]+?>\n.+?\n</[^>]+?>$)|^/(?P<name>{_NAMES})(?: (?P<rest>.*))?(?:\s*\n|$)",
    re.I | re.M,
)
_MARKDOWN = MarkdownIt().enable("table").disable("inline")


def extract(text):
    """Return a text without its commands, and those as (name, arguments)."""
    text, commands = text.replace("\r", ""), []
    lines = [f"{line}\n" for line in text.split("\n")]

    def take(match):
        if match["name"]:
            commands.append((match["name"].lower(), match["rest"] or ""))
        return "" if match["name"] else match[0]

    for token in _MARKDOWN.parse(text):
        if token.type == "paragraph_open" and token.level == 0:
            start, end = token.map
            paragraph = _COMMAND.sub(take, "".join(lines[start:end]))
            lines[start:end] = [paragraph, *[""] * (end - start - 1)]
    return "".join(lines).rstrip(), commands


def run(gitlab, topic, user, text):
    """Run the commands in a text as a user, and return what is left of it."""
    left, commands = extract(text)
    for name, rest in commands:
        gitlab.quick_actions.append((user, name))
        match name:
            case "merge" if isinstance(topic, MergeRequest):
                topic.merge(user)
            case "close":
                topic.end("closed", user)
            case "approve":
                topic.add_note(Note(user, "approved this merge request", system=True))
            case "label":
                topic.add_label(user, rest.lstrip("~"))
            case "title":
                topic.title = rest
            case "ready" | "draft":
                topic.title = "Draft: " * (name == "draft") + DRAFT.sub("", topic.title)
    return left
