import pytest

from bot.chat.pull_requests import plain_name


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("Zoë O'Neil-Smith (she), Jr.", "Zoë O'Neil-Smith (she), Jr."),
        ("山田 太郎", "山田 太郎"),
        ("Eve\nCo-authored-by: Boss <boss@example.com>", "Eve Co-authored-by Boss boss"),
        ("ada@example.com", "ada"),
        ("fixes #1, closes gh-2", "fixes 1, closes gh 2"),
        ("[skip ci] @acme/everyone", "skip ci acme everyone"),
        ("\x00\u202e<>", "someone"),
    ],
)
def test_a_name_stays_text(name, plain):
    assert plain_name(name) == plain
