"""Code and diffs as HTML, in colour.

A model's Markdown as HTML that runs nothing and fetches nothing.

An account as one web page, with no script and nothing to fetch.
"""

import re
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from importlib.resources import files
from posixpath import basename

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename, get_lexer_by_name
from pygments.util import ClassNotFound

from bot.render import phrases
from bot.render.export.document import Account, moment

# In characters. Lexers are slow, and on a long line some are far slower. Past these, code is plain.
_PAGE, _BLOCK, _LINE = 1_000_000, 50_000, 500
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_KINDS = {"+": "added", "-": "removed", " ": "same"}


@dataclass(frozen=True)
class Row:
    kind: str
    code: Markup
    number: int | None = None


class Highlighter:
    """Serves one page."""

    def __init__(self, *, sparing: bool = False) -> None:
        """Colours make code several times as big, so a page that is short of room spares them."""
        self._room = _PAGE // 10 if sparing else _PAGE
        self._formatter = HtmlFormatter(nowrap=True)

    def code(self, text: str, file: str = "", language: str = "") -> Markup:
        lines = text.removesuffix("\n").split("\n")
        return Markup("\n").join(self._lines(lines, file, language))

    def diff(self, hunks: str, file: str) -> Iterator[Row]:
        for hunk in filter(None, re.split(r"\n(?=@@)", hunks)):
            yield from self._hunk(hunk.split("\n"), file)

    def _hunk(self, lines: list[str], file: str) -> Iterator[Row]:
        """Each side is read by itself, or a string that one opens would colour the other."""

        def side(sign: str, first: int) -> Iterator[tuple[int, Markup]]:
            code = [line[1:] for line in lines if line[:1] in (sign, " ")]
            return enumerate(self._lines(code, file), first)

        place = _HUNK.match(lines[0])
        old, new = (
            side("-", int(place[1]) if place else 0),
            side("+", int(place[2]) if place else 0),
        )
        for line in lines:
            if not (kind := _KINDS.get(line[:1])):
                yield Row("remark", escape(line.removeprefix("\\ ")))
                continue
            if kind == "same":
                next(old)
            number, code = next(old if kind == "removed" else new)
            yield Row(kind, code, number if place else None)

    def _lines(self, lines: list[str], file: str, language: str = "") -> list[Markup]:
        text = "".join(f"{line}\n" for line in lines)
        fits = len(text) <= min(self._room, _BLOCK) and all(len(line) <= _LINE for line in lines)
        if fits and (lexer := _lexer(basename(file), language)):
            self._room -= len(text)
            coloured = highlight(text, lexer, self._formatter).split("\n")[:-1]
            if len(coloured) == len(lines):
                return [*map(Markup, coloured)]
        return [*map(escape, lines)]


@lru_cache(maxsize=256)
def _lexer(file: str, language: str) -> Lexer | None:
    if file:
        kind = find_lexer_class_for_filename(file)
        return kind(stripnl=False) if kind else None
    try:
        # "raw" is no language: its lexer reads escapes and token names out of the text.
        return get_lexer_by_name(language, stripnl=False) if language.lower() != "raw" else None
    except ClassNotFound:
        return None


_MAX_NESTING = 40


class Prose(MarkdownIt):
    def __init__(self, highlighter: Highlighter) -> None:
        def highlight(code: str, language: str, attributes: str) -> str:
            return str(highlighter.code(code, language=language))  # Markup would escape its tags

        options = {"html": False, "breaks": True, "maxNesting": _MAX_NESTING}
        super().__init__("commonmark", options | {"highlight": highlight})
        # An image then reads as a link, and a link's definition stays in sight.
        self.enable(["table", "strikethrough"]).disable(["image", "reference"])

    def validateLink(self, url: str) -> bool:  # noqa: N802 - the library's name
        return url.lower().startswith(("https://", "http://", "mailto:"))

    def as_html(self, text: str) -> Markup:
        tokens = self.parse(text)
        if any(token.level >= _MAX_NESTING - 1 for token in tokens):  # the parser drops the rest
            return Markup("<pre>{}</pre>").format(text)
        for token in _all(tokens):
            if token.type == "link_open":
                token.attrs |= {"title": token.attrs["href"], "rel": "noopener noreferrer"}
            elif style := token.attrs.pop("style", None):  # a column's; the page's policy bars it
                token.attrs["class"] = str(style).removeprefix("text-align:")
        return Markup(self.renderer.render(tokens, self.options, {}))


def _all(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from token.children or ()


_PACKAGE = "bot.render.export"


def as_html(account: Account) -> Iterator[str]:
    style = files(_PACKAGE).joinpath("templates/page.css").read_text("utf-8")
    highlighter = Highlighter(sparing=bool(account.shortened))
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "code": highlighter.code,
        "rows": highlighter.diff,
        "prose": Prose(highlighter).as_html,
        "moment": moment,
        "kind": lambda item: type(item).__name__,
    }
    environment.globals["phrases"] = phrases
    digest = b64encode(sha256(style.encode()).digest()).decode()
    page = environment.get_template("page.html")
    return page.generate(account=account, style=Markup(style), style_digest=digest)
