import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.discord.outgoing import DiscordDialect
from adapters.slack.outgoing import SlackDialect
from bot.render.text.blocks import Code, Paragraph, Span
from bot.render.text.markdown import parse_markdown, parse_plain
from bot.render.text.paging import paginate
from tests.standins.slack.markup import Mrkdwn, unescape

quick = settings(max_examples=60, derandomize=True, database=None, deadline=None)


@pytest.fixture(params=[SlackDialect(), DiscordDialect()], ids=["slack", "discord"], scope="module")
def dialect(request):
    return request.param


def pages_of(blocks, dialect):
    """Paginate, and check what must hold for any page."""
    pages = paginate(blocks, dialect)
    for page in pages:
        assert page.strip()
        if isinstance(dialect, SlackDialect):
            assert len(page.encode()) <= 3000
            seen = Mrkdwn(page, finds_names=False, finds_urls=False)
            assert [*seen.pings(), *seen.unfurls()] == []
        else:
            assert len(page.encode("utf-16-le")) <= 2 * 1750
        assert page.count("```") % 2 == 0
    return pages


def code_lines(pages):
    blocks = [code for page in pages for code in re.findall(r"```\w*\n(.*?)\n```", page, re.S)]
    return [line for code in blocks for line in code.split("\n")]


def test_nothing_to_show_makes_no_page(dialect):
    assert paginate([], dialect) == []
    assert paginate([Code(""), Paragraph((Span(" \n"),))], dialect) == []


def test_blocks_that_fit_share_a_page(dialect):
    assert pages_of(parse_markdown("a\n\n1. b\n2. c\n\nd"), dialect) == ["a\n\n1. b\n2. c\n\nd"]


def test_a_block_moves_to_the_next_page_whole(dialect):
    first, second = "a" * (dialect.limit - 10), "short line\nand another"
    assert pages_of(parse_markdown(f"{first}\n\n{second}"), dialect) == [first, second]


def test_a_long_paragraph_splits_between_lines(dialect):
    lines = [f"this is line {n}" for n in range(500)]
    pages = pages_of(parse_markdown("\n".join(lines)), dialect)
    assert len(pages) > 1
    assert "\n".join(pages).split("\n") == lines


def test_a_long_line_splits_between_words_and_keeps_its_style(dialect):
    words = [f"word{n}" for n in range(1000)]
    pages = pages_of(parse_markdown(f"**{' '.join(words)}**"), dialect)
    assert len(pages) > 1
    assert all(re.fullmatch(r"(\*+)\w[\w ]*\w\1", page) for page in pages)
    assert " ".join(pages).replace("*", "").split() == words


@pytest.mark.parametrize("character", ["x", "&", "*", "é", "😀"])
def test_a_long_word_splits_between_characters_never_inside_an_escape(dialect, character):
    pages = pages_of(parse_plain(character * 4000), dialect)
    shown = [re.sub(r"\\(.)|\xad", r"\1", unescape(page)) for page in pages]
    assert "".join(shown) == character * 4000


def test_a_link_is_never_cut(dialect):
    urls = [f"https://example.com/{n}/{'p' * 90}" for n in range(80)]
    pages = pages_of(parse_markdown("".join(f"[a]({url})" for url in urls)), dialect)
    assert [url for page in pages for url in re.findall(r"<(http[^|>]+)[^<>]*>", page)] == urls


def test_an_address_longer_than_a_page_arrives_as_code(dialect):
    url = "https://example.com/" + "p" * 5000
    assert "".join(page.strip("`") for page in pages_of(parse_plain(url), dialect)) == url


def test_only_the_start_of_a_long_item_has_its_number(dialect):
    first, *rest = pages_of(parse_markdown("7. " + "word " * 1000), dialect)
    assert first.startswith("7. word")
    assert rest
    assert not any("7." in page for page in rest)


def test_a_300_line_code_block_is_fenced_on_every_page(dialect):
    lines = [f"    total_{n} = price * {n}  # **not bold**" for n in range(300)]
    pages = pages_of(parse_markdown("```python\n" + "\n".join(lines) + "\n```"), dialect)
    opening = "```\n" if isinstance(dialect, SlackDialect) else "```python\n"
    assert len(pages) > 3
    assert all(page.startswith(opening) and page.endswith("\n```") for page in pages)
    assert code_lines(pages) == lines


def test_long_code_is_cut_between_functions(dialect):
    code = "\n\n".join(f"def f{n}():\n    a = {n}\n    b = a\n    return b" for n in range(300))
    pages = pages_of([Code(code)], dialect)
    assert len(pages) > 3
    assert all(page.startswith("```\ndef ") for page in pages)
    assert code_lines(pages) == code.split("\n")


def test_a_task_list_has_boxes(dialect):
    [page] = pages_of(parse_markdown("1. [x] a\n2. [ ] **b**\n3. `[x] c`\n\n[x] d"), dialect)
    assert page.replace("*", "") == "1. ☑ a\n2. ☐ b\n3. `[x] c`\n\n[x] d"


def test_fences_count_in_the_limit(dialect):
    room = dialect.limit - len("```\n\n```")
    assert len(pages_of([Code("x" * room)], dialect)) == 1
    assert code_lines(pages_of([Code("x" * (room + 1))], dialect)) == ["x" * room, "x"]


def test_one_giant_line_is_measured_in_linear_work():
    class Counting(SlackDialect):
        work = 0

        def size(self, text):
            self.work += len(text)
            return super().size(text)

    def work(length):
        dialect = Counting()
        paginate([Code("word " * length), Paragraph((Span("word " * length),))], dialect)
        return dialect.work

    assert work(40_000) < 4.5 * work(10_000)


def test_earlier_pages_stay_as_they_are_while_text_streams(dialect):
    code = "\n".join(f"call({n})" for n in range(400))
    items = "".join(f"- item {n} of the list\n" for n in range(150))
    answer = f"Intro.\n\n```py\n{code}\n```\n\n{'many words ' * 400}\n\n{items}"
    final = paginate(parse_markdown(answer), dialect)
    for end in range(1, len(answer), 211):
        settled = paginate(parse_markdown(answer[:end]), dialect)[:-1]
        assert settled == final[: len(settled)]


def repeated(pieces):
    """Text in which a few pieces recur often enough to fill pages."""
    run = st.tuples(st.lists(st.sampled_from(pieces), max_size=6), st.sampled_from([1, 1, 20, 300]))
    return st.lists(run, max_size=6).map(lambda runs: "".join("".join(p) * n for p, n in runs))


PIECES = [
    *["WORD", "WORD ", " ", "\n", "\n\n", "\n- ", "\n> ", "\n# ", "\n```", "\n|-|-|\n", "|"],
    *["*", "**", "_", "~~", "`", "```", "\\", "&", "<", ">", "😀", "@here", "<!channel>", "<@U1>"],
    *[" https://x.io/a?b&c ", "[a](https://x.io/b)", "<https://x.io|click>"],
]


@quick
@given(text=repeated(PIECES), parse=st.sampled_from([parse_markdown, parse_plain]))
def test_any_text_makes_valid_pages(dialect, text, parse):
    pages_of(parse(text), dialect)


@quick
@given(text=repeated([piece for piece in PIECES if piece not in ("\n```", "```")]))
def test_no_word_is_lost_or_repeated(dialect, text):
    pages = pages_of(parse_markdown(text), dialect)
    assert re.sub("[^WORD]", "", "".join(pages)) == re.sub("[^WORD]", "", text)


@quick
@given(text=repeated(["x\n", "\n", "  y = a < b && c\n", "**é😀**\n", "<@U1> @here `z`\n"]))
def test_every_line_of_code_arrives_once_and_in_order(dialect, text):
    code = f"{text}end"
    lines = code_lines(pages_of([Code(code, "py")], dialect))
    assert [unescape(line) for line in lines] == code.split("\n")
