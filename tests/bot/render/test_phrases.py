from bot.coding.usage import EstimatedCost
from bot.render.phrases import dollars, tokens


def test_a_sum_says_if_a_part_is_unknown_or_estimated():
    sums = [dollars(None), dollars(0, None), dollars(1, None, 2), dollars(1, 2), dollars(0.001)]
    assert sums == ["cost unknown", "cost unknown", "at least $3.00", "$3.00", "under $0.01"]
    assert dollars(1, EstimatedCost(2)) == "$3.00 (estimate)"
    assert dollars(EstimatedCost(0.001)) == "under $0.01 (estimate)"


def test_token_counts_are_rounded_as_people_say_them():
    counts = [999, 9_999, 42_400, 999_700, 1_050_000, 10_000_000]
    assert [*map(tokens, counts)] == ["999", "9,999", "42k", "1M", "1.05M", "10M"]
