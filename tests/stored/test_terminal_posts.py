import shutil
from contextlib import closing
from pathlib import Path

from adapters.terminal.dialect import read_blocks
from adapters.terminal.store import PostStore, as_tree
from bot.render.text.blocks import Code, Paragraph, Span


def test_the_terminals_threads_open_with_their_styles_and_buttons(tmp_path):
    shutil.copy(Path(__file__).with_name("format-1") / "posts.db", tmp_path)
    with closing(PostStore(tmp_path, "c098c04cb0ac")) as archive:
        threads = archive.threads()
        prompt, answer = archive.posts(threads[2].id)
    assert [f"{lines}{each.number}" for lines, each in as_tree(threads)] == ["3", "1", "└ 2"]
    assert (prompt.author, prompt.received) == ("ada", True)
    assert answer.page.footer.startswith("answer 1") and answer.button("fork")
    blocks = list(read_blocks(answer.page.text))
    assert blocks[0] == Paragraph((Span("What I found"),), heading=2)
    assert Paragraph((Span("nested item"),), depth=2, marker="•", tight=True) in blocks
    assert any(isinstance(block, Code) and block.language == "python" for block in blocks)
    spans = [span for block in blocks if isinstance(block, Paragraph) for span in block.spans]
    assert Span("first", bold=True) in spans and Span("total()", code=True) in spans
    assert "https://example.com/off-by-one" in [span.href for span in spans]
