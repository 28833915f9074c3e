"""A pull request's text. Like a post, it pings nobody, loads nothing and hides nothing."""

import re
from collections.abc import Sequence

from bot.render.phrases import clip, inert, one_line
from bot.render.text.blocks import (
    BULLET,
    MAX_INDENT,
    SCHEME,
    ZERO_WIDTH_SPACE,
    Code,
    Paragraph,
    Span,
    enclose,
    spell_out,
)
from bot.render.text.markdown import parse_markdown
from bot.render.text.paging import paginate

_MARKUP = re.compile(r"[\\`*~<\[\]&|$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_LINE_MARKUP = re.compile(r"^\s*(?:(?=[>=+-]|#+(?:\s|$))|\d+(?=[.)](?:\s|$)))")
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=[A-Za-z0-9])")
_LONGEST_TITLE = 200
_RULE = "---\n\n"  # between the description and the credit
_SIGNATURE = ", and written by forkbot."


class GitHubDialect:
    limit = 30_000

    def size(self, text: str) -> int:
        return len(text)

    def escape(self, plain_text: str) -> str:
        return self.prose(Paragraph(spell_out([Span(plain_text)])))

    def prose(self, line: Paragraph) -> str:
        indent = "    " * min(line.depth - bool(line.marker), MAX_INDENT)
        marker = f"{line.marker.replace(BULLET, '-')} " if line.marker else ""
        heading = f"{'#' * line.heading} " if line.heading else ""
        text = "".join(_write(span, first=not at) for at, span in enumerate(line.spans))
        return f"{'> ' * line.quote}{indent}{marker}{heading}{text}"

    def code(self, block: Code) -> str:
        fence = max("```", _longer_than_any_in(block.text), key=len)
        return f"{fence}{block.language}\n{block.text}\n{fence}"


def pull_title(text: str) -> str:
    return _silent(clip(one_line(inert(text)), _LONGEST_TITLE))


def pull_body(description: str, askers: Sequence[str], platform: str, link: str) -> str:
    pages = paginate(parse_markdown(description), GitHubDialect())
    return "\n\n".join([*pages[:1], f"{_RULE}{_credit(askers, platform, link)}"])


def with_credit(body: str, askers: Sequence[str], platform: str, link: str) -> str:
    """Return a body that `pull_body` wrote, with its last line brought up to date."""
    return f"{body.rpartition(_RULE)[0]}{_RULE}{_credit(askers, platform, link)}"


def description_in(body: str) -> str:
    """Return a body without the credit that `pull_body` puts under the description."""
    description, _, credit = body.rpartition(_RULE)
    return description.strip() if credit.endswith(_SIGNATURE) else body


def _credit(askers: Sequence[str], platform: str, link: str) -> str:
    dialect = GitHubDialect()
    names = " and ".join(filter(None, [", ".join(askers[:-1]), *askers[-1:]]))
    credit = dialect.escape(one_line(f"Asked for by {names}"))
    where = f" in [this {platform} thread]({link})" if SCHEME.match(link) else ""
    return f"{credit}{where}{_SIGNATURE}"


def _write(span: Span, *, first: bool) -> str:
    if span.href:
        return f"<{span.href}>"
    if span.code:
        marks, room = _longer_than_any_in(span.text), " " * ("`" in span.text)
        return f"{marks}{room}{span.text}{room}{marks}"
    text = _MARKUP.sub(r"\\\g<0>", span.text)
    text = _LINE_MARKUP.sub(r"\g<0>\\", text) if first else text
    return enclose(_silent(text), "~~" * span.strike + "**" * span.bold + "*" * span.italic)


def _silent(text: str) -> str:
    return _MENTION.sub(f"@{ZERO_WIDTH_SPACE}", text)


def _longer_than_any_in(code: str) -> str:
    return "`" + max(["", *re.findall("`+", code)], key=len)
