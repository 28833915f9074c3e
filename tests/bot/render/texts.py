"""Markdown of any shape, in any script. Only `TRACED` characters stand for what must arrive."""

import re

from hypothesis import strategies as st

TRACED = "WΩ語한שعक𝒳"
CLUSTERS = [
    "e\u0301\u0323",
    "👩‍👩‍👧",
    "👍🏽",
    "🇯🇵",
    "1\ufe0f\u20e3",
    "कि",
    "กี้",
    "\u1112\u1161\u11ab",
]
WORDS = [*TRACED, "W ", "語。", "ש ע ", "Ω Ω Ω ", "plain words ", *CLUSTERS]
INVISIBLE = [*"\0\x01\x1b\x7f\x85\x0b\x0c\x1c\xa0\xad\u2028\u202e\u200b\u200d\u3000\ufeff\udc80"]
LINES = [
    *["\n", "\n", "\n\n", "\r\n", "\r", "\t", " ", "\n    ", "\n  ", "\n- ", "\n  - ", "\n1. "],
    *["\n   7) ", "\n> ", "> ", "- ", "\n# ", "\n---\n", "\n===\n", "\n|-|:-:|\n", "|", "\n|a|b|"],
    *["\n```\n", "\n```py\n", "\n~~~\n", "\n````\n", "\n  ```\n"],
]
MARKS = [
    *["*", "**", "_", "~~", "`", "``", "\\", "&", "&amp;", "<", ">", '"', "[", "]", "(", "||"],
    *["@here", "@everyone", "<!channel>", "<@U1>", "<@1>", " https://x.io/a?b&c "],
    *["[a](https://x.io/b)", "![](https://x.io/c)", "<https://x.io|click>"],
]
UNTRACED = st.characters(exclude_characters=TRACED)


def repeated(pieces, times=(1, 1, 1, 20, 300), runs=6):
    """Text in which a few pieces recur often enough to fill pages."""
    run = st.tuples(st.lists(pieces, min_size=1, max_size=5), st.sampled_from(times))
    lists = st.lists(run, min_size=1, max_size=runs)
    return lists.map(lambda runs: "".join("".join(p) * n for p, n in runs))


def any_piece(*more):
    return st.one_of(*map(st.sampled_from, (WORDS, INVISIBLE, LINES, MARKS)), UNTRACED, *more)


def may_name_a_language(text):
    """The word after a fence is not shown."""
    return re.search(rf"(```|~~~)[^\S\r\n]*[\w+#.-]{{0,19}}[{TRACED}]", text) is not None


def traced(text):
    return "".join(character for character in text if character in TRACED)
