import pytest

from bot.chat.pull_requests import inert_name


@pytest.mark.parametrize(
    ("name", "inert"),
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
def test_a_name_stays_text(name, inert):
    assert inert_name(name) == inert
