import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    titles = [
        "".join(part.content for part in title.children)
        for opening, title in zip(tokens(page), tokens(page)[1:], strict=False)
        if opening.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def relative_links(page):
    parts = [part for token in tokens(page) for part in token.children or []]
    links = [part.attrs.get("href") or part.attrs.get("src") for part in parts]
    return [link for link in links if link and ":" not in link]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_and_anchor_resolves():
    links = [(page, link) for page in PAGES for link in relative_links(page)]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_every_page_that_the_product_names_exists():
    files = [file for top in ("adapters", "bot", "deploy") for file in (ROOT / top).rglob("*")]
    texts = [
        file.read_text()
        for file in files
        if file.suffix in {".py", ".txt", ".yaml", ".service"} and file.is_file()
    ]
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_source_file_that_the_manual_names_exists():
    path = re.compile(r"`((?:adapters|bench|bot|tests)/[\w./-]*)`")
    named = {name for page in PAGES for name in path.findall(page.read_text())}
    assert named
    assert [name for name in sorted(named) if not (ROOT / name).exists()] == []
