"""A forge's texts: drops what its pages hide, cuts what is long, and marks forkbot's own."""

import re
from itertools import accumulate

_GAP = "\n[…]\n"
# It starts its line. A person who quotes forkbot copies the mark too, but behind a `>`.
_MARK = re.compile(r"^<!-- forkbot-post (\S+) -->\s*\Z", re.M)


def visible_markdown(markdown: str) -> str:
    """Return markdown without the HTML comments that a forge hides, where a prompt could lurk.

    A comment in a code block is shown on the page, so it stays.
    """
    text = markdown.replace("\r\n", "\n").replace("\r", "\n")
    if "<!--" not in text:
        return text.strip()
    from markdown_it import MarkdownIt  # a megabyte of idle memory

    starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    blocks = [
        (token.type, range(starts[token.map[0]], starts[token.map[1]]))
        for token in MarkdownIt().disable("inline").parse(text)
        if token.map and token.type in ("fence", "code_block", "html_block")
    ]
    kept, position = [], 0
    while (opening := text.find("<!--", position)) >= 0:
        block = next((kind for kind, span in blocks if opening in span), "text")
        closing = text.find("-->", opening + 2)
        if block == "html_block" or (block == "text" and closing >= 0):
            kept.append(text[position:opening])
            position = closing + 3 if closing >= 0 else len(text)
        else:
            kept.append(text[position : opening + 4])
            position = opening + 4
    return "".join([*kept, text[position:]]).strip()


def shortened(text: str, limit: int) -> str:
    """Cut the middle out of a long text. A trace ends in its error, a description in credits."""
    if len(text) <= limit:
        return text
    end = limit // 4
    return text[: limit - end - len(_GAP)] + _GAP + text[-end:]


def last_lines(text: str, limit: int) -> str:
    """Return the whole lines at the end that fit in `limit`, or else the last line's end."""
    if len(text) <= limit:
        return text
    return text[-limit - 1 :].partition("\n")[2] or text[-limit:]


def with_mark(body: str, key: str) -> str:
    """Return a comment's text with a hidden mark, which says that forkbot wrote it, and why."""
    return f"{body}\n\n<!-- forkbot-post {key} -->"


def mark_in(body: str) -> str | None:
    """Return the key of a comment's mark, if it has one."""
    found = _MARK.search(body)
    return found[1] if found else None
