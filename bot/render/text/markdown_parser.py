"""Sets up markdown-it for a model's text. `markdown.py` imports this when it first parses."""

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

from bot.render.text.blocks import URL_PATTERN

_MAX_NESTING = 24


class MarkdownParser(MarkdownIt):
    """markdown-it, set up so that it drops none of a text and takes linear time."""

    def __init__(self) -> None:
        super().__init__("commonmark", {"html": False, "maxNesting": _MAX_NESTING + 4})
        # Link definitions stay text: an unused one would vanish, and a late one would change
        # pages that are already posted.
        self.enable(["table", "strikethrough"]).disable("reference")
        self.block.ruler.at("table", _table_as_written, {"alt": ["paragraph"]})
        self.block.ruler.before("table", "too_deep", _too_deep)
        self.inline.ruler.before("text", "bare_address", _bare_url)
        self.inline.ruler.before("text", "flush_text", _flush_text)

    def normalizeLink(self, url: str) -> str:  # noqa: N802
        return url

    def normalizeLinkText(self, link: str) -> str:  # noqa: N802
        return link

    def validateLink(self, url: str) -> bool:  # noqa: N802
        """Accept every target, so that it is shown. Only a web address ever becomes a link."""
        return True


def _table_as_written(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Keep a table's source, because the standard rule drops cells that have no heading."""
    first_token = len(state.tokens)
    found = rules_block.table(state, start, end, silent)
    if found and not silent:
        del state.tokens[first_token:]
        table = state.push("table", "", 0)
        table.map = [start, state.line]
        table.content = state.getLines(start, state.line, state.blkIndent, False)
    return found


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Read very deep nesting as text, before the parser reaches the depth where it drops it."""
    return state.level >= _MAX_NESTING and rules_block.paragraph(state, start, end, silent)


def _bare_url(state: StateInline, silent: bool) -> bool:
    """Read an address whole, so that the underscores of `/__init__.py` are not emphasis."""
    if silent or not state.src.startswith("://", state.pos):
        return False
    scheme = "https" if state.pending.endswith("s") else "http"
    match = URL_PATTERN.match(state.src, max(state.pos - len(scheme), 0), state.posMax)
    if not match or match.end() <= state.pos:
        return False
    state.pending += state.src[state.pos : match.end()]
    state.pos = match.end()
    return True


def _flush_text(state: StateInline, silent: bool) -> bool:
    """Flush long pending text. Adding to it can copy all of it, which takes quadratic time."""
    if not silent and len(state.pending) > 2000:
        state.pushPending()
    return False
