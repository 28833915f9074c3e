"""A model's Markdown as HTML that runs nothing and fetches nothing."""

from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from bot.render.export.highlighting import Highlighter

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
