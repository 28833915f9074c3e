from pathlib import Path

from adapters.terminal import dialect
from adapters.terminal.dialect import as_page, read_blocks
from adapters.terminal.platform import describe_file
from adapters.terminal.store import TerminalThread, as_tree
from bot.render.text.blocks import Code
from bot.render.text.markdown import parse_markdown


def test_list_items_and_quotes_keep_their_indent_when_they_wrap():
    page = as_page(
        parse_markdown("1. one two three four\n   - five six seven\n\n> eight nine ten a")
    )
    rows = dialect.prose(read_blocks(page.text), 16).plain.split("\n")
    assert [row.rstrip() for row in rows] == [
        "1. one two three",
        "   four",
        "    • five six",
        "      seven",
        "",
        "▏ eight nine ten",
        "▏ a",
    ]


def test_code_comes_back_as_it_was_written():
    block = Code('```\n{"spans": []}\n\n\t\u2028 \\n', "md")
    assert list(read_blocks(as_page([block]).text)) == [block]


def test_colours_stay_on_their_words_after_a_tab():
    code = dialect.code(Code("\treturn 1  # why", "python"))
    assert {"return", "1", "# why"} <= {code.plain[span.start : span.end] for span in code.spans}


def test_a_patch_is_shown_without_its_binary_data_and_a_long_one_says_that_it_is_cut():
    binary = "diff --git a/x b/x\nGIT binary patch\n"
    patch = f"{binary}literal 3\nKcmZQz\n\ndiff --git a/y b/y\n" + "+line\n" * 5000
    shown = describe_file(Path("all.patch"), patch.encode())[0].text
    assert shown.startswith(f"{binary}diff --git a/y b/y\n+line\n")
    assert shown.endswith("+line\n… The file has the rest.")


def test_the_latest_session_comes_first_with_each_fork_under_its_parent():
    parents = {"a": "", "b": "a", "c": "", "d": "b", "e": "a", "f": "deleted"}
    threads = [TerminalThread(name, 0, parent, "") for name, parent in parents.items()]
    rows = [lines + thread.id for lines, thread in as_tree(threads)]
    assert rows == ["f", "c", "a", "├ b", "│ └ d", "└ e"]
