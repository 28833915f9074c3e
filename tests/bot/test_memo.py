from bot.memo import Memo


def test_the_value_that_was_set_longest_ago_goes_first():
    memo = Memo(most=2)
    for key in "abac":
        memo[key] = key.upper()
    assert dict(memo) == {"a": "A", "c": "C"}


def test_a_value_lapses_however_often_it_is_read(monkeypatch):
    clock = [0]
    monkeypatch.setattr("bot.memo.monotonic", lambda: clock[0])
    memo = Memo(seconds=10)
    memo["old"] = 1
    clock[0] = 9
    memo["new"] = memo["old"] + 1
    clock[0] = 10
    assert (memo.get("old"), dict(memo)) == (None, {"new": 2})
