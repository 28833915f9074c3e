"""Keeps GitLab from running a line such as `/merge` in a text that forkbot sends.

GitLab's extractor deletes every carriage return. It then runs each line of a top-level paragraph
that is a slash and a command's name, alone or before a space. A backslash in front stops that, and
does not show on the page. In a code block it would show, so code blocks are left alone.

GitLab's Markdown has more kinds of block than CommonMark, so a parser could take a paragraph for
code. A line therefore counts as code only where no reading of the text can differ.
"""

import re
from collections.abc import Iterator

_COMMAND = r"/[\w-]+(?:\s|$)"  # any name, since each version of GitLab has more
_LIVE = re.compile(f"^(?={_COMMAND})")
_DEFUSED = re.compile(rf"^\\(?={_COMMAND})")

_OPENING_FENCE = re.compile(r"( {0,3})(`{3,}(?=[^`]*$)|~{3,})")
_QUOTE_FENCE = re.compile(r"[ \t]*>{3,}[ \t]*(?:\[!.*)?$")
_HTML_BLOCKS = {
    r"<(?:script|pre|style|textarea)\b": r"</(?:script|pre|style|textarea)>",
    r"<!--": "-->",
    r"<\?": r"\?>",
    r"<!\[CDATA\[": r"\]\]>",
    r"<!": ">",
    r"<": r"^[ \t]*$",
}
"""How a block of HTML may begin, and the line that then ends it. A fence in it is no fence."""


def defuse(text: str) -> str:
    """Return a text that looks the same on GitLab and runs nothing. Doing it twice adds nothing."""
    lines = _lines(text.replace("\r\n", "\n").replace("\r", "\n"))
    return "\n".join(line if is_code else _LIVE.sub(r"\\", line) for line, is_code in lines)


def restore(text: str) -> str:
    """Return a text from GitLab as it was before `defuse`."""
    return "\n".join(line if is_code else _DEFUSED.sub("", line) for line, is_code in _lines(text))


def _lines(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether it is certainly in a fenced code block."""
    is_certain = not text.startswith("\ufeff")
    indent = fence = ""
    html_ends: set[str] = set()  # of each block that may be open
    for line in text.split("\n"):
        if _QUOTE_FENCE.match(line):  # its end also ends a code block inside it
            is_certain = False
        if fence:
            # An indented fence may be in a list item, which a line further left would end.
            if line.strip(" \t") and not line.startswith(indent):
                is_certain = False
            if re.fullmatch(rf" {{0,3}}{fence}+[ \t]*", line):
                fence = ""
        elif opening := _OPENING_FENCE.match(line):
            indent, fence = opening.groups()
            if html_ends:
                is_certain = False
        else:
            html_ends = _html_ends_after(line, html_ends)
        yield line, is_certain and bool(fence)


def _html_ends_after(line: str, ends: set[str]) -> set[str]:
    """Return the ends of the blocks of HTML that may still be open after a line."""
    for start, end in _HTML_BLOCKS.items():
        if re.match(f" {{0,3}}{start}", line, re.I | re.A):
            ends = ends | {end}
            break
    return {end for end in ends if not re.search(end, line, re.I | re.A)}
