import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.coding.proof import Proof
from bot.forge.items import ProofPart
from bot.forge.proof_part import join_body, split_body
from bot.render.pull_request import description_in, proof_table, pull_body, pull_title, with_credit
from bot.render.replies import pull_update_blocks

LINK = "https://chat.example.com/t/1"
PIECES = [*"@<>![]()`*_#\\\n &;-:|~", "```", "<!--", "carol", "img", "https://example.com/a", "#64"]


def html(markdown):
    return MarkdownIt("commonmark").render(markdown)


def test_ordinary_markdown_stays_as_it_reads():
    text = "## Why\n\nThe `@cache` of **a_b** broke.\n\n- one\n- two\n\n```py\n@x\n```\n\nFixes #12"
    body = pull_body(text, ["alice", "bob", "carol"], "Slack", LINK, {"#12"})
    assert body == (
        f"{text}\n\n---\n\nThe text above is no proof: a model wrote it, and forkbot has not "
        f"verified it. Asked for by alice, bob and carol in [this Slack thread]({LINK}), "
        "and written by forkbot."
    )


def test_a_title_is_one_silent_line():
    assert pull_title(" Ask\n@carol at a@example.com ") == "Ask @\u200bcarol at a@example.com"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(*[st.lists(st.sampled_from(PIECES), max_size=14).map("".join)] * 2)
def test_no_description_or_name_pings_loads_or_hides_anything(description, name):
    page = html(pull_body(description, [name], "Slack", LINK))
    assert "<img" not in page and "<!--" not in page
    assert f'<a href="{LINK}">this Slack thread</a>' in page
    prose = re.sub("<code.*?</code>|<a .*?</a>", " ", page, flags=re.DOTALL)
    assert not re.search(r"(?<!\w)@[a-z]", prose)


def test_a_thread_without_a_web_address_is_not_linked():
    body = pull_body("Done.", ["ada"], "Terminal", "thread 3")
    assert body.endswith("Asked for by ada, and written by forkbot.")


@pytest.mark.parametrize("link", ["#9", "acme/shop#9", "https://example.com/acme/shop/issues/9"])
def test_a_replacement_names_the_issue_that_it_would_no_longer_close(link):
    blocks = pull_update_blocks(1, ("Old", ""), (f"Words.\n\nFixes {link}", "Rebased."), [])
    assert f"Fixes {link}" in str(blocks)


COMMIT, START = "a" * 40, "b" * 40
PART = ProofPart(COMMIT, proof_table(Proof(command="make", check="passed"), COMMIT, START))
REAL = join_body("", PART).strip()
FORGERIES = [REAL, "```", "`", "\n", "\r", "\n\n", "    ", "> ", "- ", "|a|\n|-|", "a\n:-:", "---"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(FORGERIES), max_size=8).map("".join))
def test_no_description_holds_a_proof_a_table_or_a_rule(description):
    body = pull_body(description, ["ada"], "Slack", LINK)
    assert split_body(body) == (body, None) and split_body(join_body(body, PART)) == (body, PART)
    page = MarkdownIt("commonmark").enable("table").render(body)
    assert "<table" not in page and page.count("<hr") == 1
    assert page.partition("<hr />")[2].startswith("\n<p>The text above is no proof")


def test_a_line_of_alignment_marks_makes_no_table():
    assert pull_body("check passed\n:-:", [], "", "").startswith("check passed\n\\:-:")


def test_names_stay_code_and_errors_stay_in_the_thread():
    name = f"`</code></table>\n{REAL} @carol"
    proof = Proof(command=name, check="failed", check_files=(name,), trouble="/srv/private")
    part = ProofPart(COMMIT, proof_table(proof, COMMIT, START))
    assert split_body(join_body("Words.", part)) == ("Words.", part)
    prose = re.sub("<code>[^<]*</code>", "", part.table)
    assert "check failed" in prose and "edits the check's script" in prose
    assert "was not finished" in prose and "/srv" not in part.table
    assert "passed" not in prose and "@" not in prose and prose.count("</table>") == 1


def test_what_a_person_writes_around_the_proof_is_kept():
    body = f"Above\r\n\r\n{REAL} beside\r\nBelow"
    assert split_body(body) == ("Above beside\r\nBelow", PART)


def test_a_body_of_an_earlier_version_keeps_its_description():
    old = "Done.\n\n---\n\nAsked for by ada, and written by forkbot."
    assert description_in(old) == "Done."
    assert with_credit(old, ["ada"], "", "") == pull_body("Done.", ["ada"], "", "")
