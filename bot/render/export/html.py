"""Writes an export as one web page, with no script and nothing to fetch.

This module loads jinja2 and pygments, so import it only inside the function that needs it.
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
from bot.render.export.document import ExportDocument, format_time

_PACKAGE = "bot.render.export"
_MAX_NESTING = 40

# In characters. Lexers are slow, and on a long line some are far slower. Past these, code is plain.
_MAX_COLOURED_PER_PAGE = 1_000_000
_MAX_COLOURED_BLOCK = 50_000
_MAX_COLOURED_LINE = 500
_HUNK_HEADER = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_ROW_KINDS = {"+": "added", "-": "removed", " ": "same"}


def as_html(document: ExportDocument) -> Iterator[str]:
    """Yield the web page in pieces, so that the caller can stop once it is too big."""
    style = files(_PACKAGE).joinpath("templates/page.css").read_text("utf-8")
    highlighter = Highlighter(is_shortened=bool(document.shortened))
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
        "prose": SafeMarkdown(highlighter).as_html,
        "time": format_time,
    }
    environment.globals["phrases"] = phrases
    digest = b64encode(sha256(style.encode()).digest()).decode()
    page = environment.get_template("page.html")
    return page.generate(document=document, style=Markup(style), style_digest=digest)


@dataclass(frozen=True)
class DiffRow:
    """One line of a diff. `kind` is its CSS class, and `number` its line in the file."""

    kind: str
    code: Markup
    number: int | None = None


class Highlighter:
    """Writes the code and diffs of one page as HTML, in colour until the page's limit is reached.

    Colours make code several times as big, so a page that is being shortened gets fewer.
    """

    def __init__(self, *, is_shortened: bool = False) -> None:
        self._remaining = _MAX_COLOURED_PER_PAGE // 10 if is_shortened else _MAX_COLOURED_PER_PAGE
        self._formatter = HtmlFormatter(nowrap=True)

    def code(self, text: str, file: str = "", language: str = "") -> Markup:
        lines = text.removesuffix("\n").split("\n")
        return Markup("\n").join(self._lines(lines, file, language))

    def diff(self, hunks: str, file: str) -> Iterator[DiffRow]:
        for hunk in filter(None, re.split(r"\n(?=@@)", hunks)):
            yield from self._hunk(hunk.split("\n"), file)

    def _hunk(self, lines: list[str], file: str) -> Iterator[DiffRow]:
        """Yield the rows of one hunk.

        The old and the new side are coloured separately, because a string that opens on one side
        would otherwise colour the other.
        """

        def side(sign: str, first: int) -> Iterator[tuple[int, Markup]]:
            code = [line[1:] for line in lines if line[:1] in (sign, " ")]
            return enumerate(self._lines(code, file), first)

        header = _HUNK_HEADER.match(lines[0])
        old, new = (
            side("-", int(header[1]) if header else 0),
            side("+", int(header[2]) if header else 0),
        )
        for line in lines:
            if not (kind := _ROW_KINDS.get(line[:1])):
                yield DiffRow("remark", escape(line.removeprefix("\\ ")))
                continue
            if kind == "same":
                next(old)
            number, code = next(old if kind == "removed" else new)
            yield DiffRow(kind, code, number if header else None)

    def _lines(self, lines: list[str], file: str, language: str = "") -> list[Markup]:
        text = "".join(f"{line}\n" for line in lines)
        fits = len(text) <= min(self._remaining, _MAX_COLOURED_BLOCK) and all(
            len(line) <= _MAX_COLOURED_LINE for line in lines
        )
        if fits and (lexer := _lexer(basename(file), language)):
            self._remaining -= len(text)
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


class SafeMarkdown(MarkdownIt):
    """Renders a model's Markdown as HTML that runs nothing and fetches nothing."""

    def __init__(self, highlighter: Highlighter) -> None:
        def highlight(code: str, language: str, attributes: str) -> str:
            return str(highlighter.code(code, language=language))  # Markup would escape its tags

        options = {"html": False, "breaks": True, "maxNesting": _MAX_NESTING}
        super().__init__("commonmark", options | {"highlight": highlight})
        # Without these rules, an image reads as a link and a link's definition stays visible.
        self.enable(["table", "strikethrough"]).disable(["image", "reference"])

    def validateLink(self, url: str) -> bool:  # noqa: N802 - the library's name
        return url.lower().startswith(("https://", "http://", "mailto:"))

    def as_html(self, text: str) -> Markup:
        tokens = self.parse(text)
        if any(token.level >= _MAX_NESTING - 1 for token in tokens):  # the parser drops the rest
            return Markup("<pre>{}</pre>").format(text)
        for token in _with_children(tokens):
            if token.type == "link_open":
                token.attrs |= {"title": token.attrs["href"], "rel": "noopener noreferrer"}
            elif style := token.attrs.pop("style", None):  # a column's alignment
                # The page's content security policy forbids inline styles.
                token.attrs["class"] = str(style).removeprefix("text-align:")
        return Markup(self.renderer.render(tokens, self.options, {}))


def _with_children(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from token.children or ()
