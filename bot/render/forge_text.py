"""Writes a model's text for a forge, so that it stays text on GitHub, GitLab and Gitea.

It pings nobody, closes no issue, loads nothing and hides nothing. GitLab's own package defuses that
forge's quick actions.
"""

import re
from collections.abc import Collection

from bot.render.text.blocks import (
    BULLET,
    MAX_INDENT,
    ZERO_WIDTH_SPACE,
    Code,
    Paragraph,
    Span,
    enclose,
    spell_out_links,
)
from bot.render.text.markdown import parse_markdown
from bot.render.text.paging import paginate

_MARKUP = re.compile(r"[\\`*~<\[\]&|$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
# Even with no bar, a line such as `:-:` makes a table of the line above it.
_LINE_MARKUP = re.compile(r"^\s*(?:(?=[>=+-]|:-|#+(?:\s|$))|\d+(?=[.)](?:\s|$)))")
# An `@` at the end of a span counts too, since the next span may hold the name.
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=[\w.-]|\Z)")
_LOGIN = re.compile(r"(?<![\w\]])@(\w++(?:[.-]+\w++)*+)(?!/)", re.ASCII)
_HTML_COMMENT = re.compile("<(?=!--)")
_CUT = "*(The rest is too long to show.)*"

# A forge draws some languages, such as `mermaid` and `plantuml`, and lets others change a file.
_HIGHLIGHTED = re.compile(
    r"(?i)bash|c|c#|c\+\+|cpp|cs|csharp|css|console|dart|diff|dockerfile|elixir|go|haskell|hcl|html"
    r"|ini|java|javascript|js|json|jsx|kotlin|lua|make|makefile|markdown|md|patch|perl|php|py|python"
    r"|r|rb|ruby|rust|scala|sh|shell|sql|swift|text|toml|ts|tsx|typescript|xml|ya?ml|zsh"
)

_ISSUE = re.compile(
    r"https?://[^\s/]+/(?P<page>[\w./-]{1,255}?)(?:/-)?/(?:issues|work_items|pulls?)/(?P<of>\d+)"
    r"|(?:(?<![\w./-])(?P<path>[\w./-]{1,255}))?(?:[#!]|\bG[HL]-|\[issue:)(?P<number>\d+)"
    # GitLab also closes the issues of Jira, whose keys look like the names of some standards.
    r"|\b(?-i:(?!(?:AES|CVE|CWE|ISO|PEP|RFC|SHA|UTF|X86)-)[A-Z][A-Z0-9_]{1,30}-\d+)",
    re.IGNORECASE,
)
_PULL_REQUEST = re.compile(
    r"(?:\b(?:(?:pull|merge) request|PR|MR):? *[#!]?|!|/pulls?/)\d+", re.IGNORECASE
)
_ANY_ISSUE = re.sub(r"\?P<\w+>", "?:", _ISSUE.pattern)
_KEYWORD = r"clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)"
_KEYWORD += r"|implement(?:s|ed|ing)?|reopen(?:s|ed)?"
_GAP = r"[\s:*~\\<>]"
# On GitLab, one keyword closes a whole list of issues.
_CLOSING = (
    rf"(?<![A-Za-z0-9])(?:{_KEYWORD})(?=[*~]*[\s:])"
    rf"(?P<issues>(?:(?:{_GAP}|,|and\b|issues?\b)*+(?:{_ANY_ISSUE}))+)"
)
_CLOSING_ANYWHERE = re.compile(_CLOSING, re.IGNORECASE)
# `ForgeDialect` escapes each backtick in prose, so any other one opens code.
_CLOSING_IN_PROSE = re.compile(
    rf"\\.|(?P<ticks>`++).*?(?<!`)(?P=ticks)(?!`)|{_CLOSING}", re.IGNORECASE | re.DOTALL
)


class ForgeDialect:
    """The `Dialect` of the forges' Markdown."""

    limit = 30_000

    def size(self, text: str) -> int:
        return len(text)

    def escape(self, plain_text: str) -> str:
        return self.prose(Paragraph(spell_out_links([Span(plain_text)])))

    def prose(self, line: Paragraph) -> str:
        indent = "    " * min(line.depth - bool(line.marker), MAX_INDENT)
        marker = f"{line.marker.replace(BULLET, '-')} " if line.marker else ""
        heading = f"{'#' * line.heading} " if line.heading else ""
        text = "".join(_write_span(span, first=not at) for at, span in enumerate(line.spans))
        return f"{'> ' * line.quote}{indent}{marker}{heading}{text}"

    def code(self, block: Code) -> str:
        fence = max("```", _backticks_around(block.text), key=len)
        language = block.language if _HIGHLIGHTED.fullmatch(block.language) else ""
        return f"{fence}{language}\n{block.text}\n{fence}"


def inert_markdown(text: str) -> str:
    """Return a model's Markdown for a comment or a review, cut at 30,000 characters.

    Code stays exact, since no forge reads anything into the code of a comment. No block is left
    open, so other text and a hidden mark can follow after an empty line.
    """
    return _CLOSING_IN_PROSE.sub(_defused, _rewritten(text))


def inert_description(text: str, may_close: Collection[str] = ()) -> str:
    """Return a model's Markdown for a pull request, which closes only the issues in `may_close`.

    A closing keyword is broken up in code too: GitLab reads it there, and a squash can make a
    commit message of the description.
    """
    return _defuse_closings(_rewritten(text), may_close)


def inert_plain(text: str, may_close: Collection[str] = ()) -> str:
    """Return a title or a commit message that pings nobody and closes only those issues."""
    return _defuse_closings(_defuse_mentions(text), may_close)


def issues_named(text: str, repository: str) -> set[str]:
    """Return the issues that a text in a repository names, in each form that `may_close` needs.

    What it names as a pull request is left out. `Fixes #12` would close that pull request or, on
    GitLab, an unrelated issue of the same number.
    """
    text = _PULL_REQUEST.sub(" ", text)
    own = f"{repository.lower()}#"
    names = set(_issue_names(re.sub(r"(?i)\bissue +(?=\d)", "#", text)))
    numbers = {name.partition("#")[2] for name in names if name.startswith(("#", own))}
    return names | {f"{prefix}{number}" for prefix in ("#", own) for number in numbers}


def issues_closed(text: str) -> list[str]:
    """Return the issues that a description or a commit message would close or reopen."""
    closings = _CLOSING_ANYWHERE.finditer(text)
    return [*dict.fromkeys(name for each in closings for name in _issue_names(each["issues"]))]


def logins_mentioned(message: str) -> list[str]:
    """Return what may be a login after each `@` of a commit message, outside backticks."""
    prose = re.sub(r"`[^`\n]*`", " ", message)
    return [*dict.fromkeys(_LOGIN.findall(prose))]


def _issue_names(text: str) -> list[str]:
    """Return each reference as `#12`, as `group/name#12`, or as the key of another tracker."""
    return [
        f"{(each['page'] or each['path'] or '').lower()}#{number}"
        if (number := each["of"] or each["number"])
        else each[0]
        for each in _ISSUE.finditer(text)
    ]


def _rewritten(markdown: str) -> str:
    pages = paginate(parse_markdown(markdown), ForgeDialect())
    return "\n\n".join([*pages[:1], *[_CUT] * (len(pages) > 1)])


def _defuse_closings(text: str, may_close: Collection[str]) -> str:
    def unless_allowed(closing: re.Match[str]) -> str:
        is_allowed = all(name in may_close for name in _issue_names(closing["issues"]))
        return closing[0] if is_allowed else _defused(closing)

    return _CLOSING_ANYWHERE.sub(unless_allowed, text)


def _defused(found: re.Match[str]) -> str:
    """Break up the keyword of a match that has one. The links to its issues keep working."""
    return f"{found[0][0]}{ZERO_WIDTH_SPACE}{found[0][1:]}" if found["issues"] else found[0]


def _write_span(span: Span, *, first: bool) -> str:
    if span.href:
        return f"<{span.href}>"
    if span.code:
        marks, padding = _backticks_around(span.text), " " * ("`" in span.text)
        return f"{marks}{padding}{span.text}{padding}{marks}"
    text = _HTML_COMMENT.sub(f"<{ZERO_WIDTH_SPACE}", _defuse_mentions(span.text))
    text = _MARKUP.sub(r"\\\g<0>", text)
    text = _LINE_MARKUP.sub(r"\g<0>\\", text) if first else text
    return enclose(text, "~~" * span.strike + "**" * span.bold + "*" * span.italic)


def _defuse_mentions(text: str) -> str:
    return _MENTION.sub(f"@{ZERO_WIDTH_SPACE}", text)


def _backticks_around(code: str) -> str:
    """Return a run of backticks that is longer than any in the code."""
    return "`" + max(["", *re.findall("`+", code)], key=len)
