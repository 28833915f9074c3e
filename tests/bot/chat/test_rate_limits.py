import random

import anyio
import pytest

from bot.chat.events import Place
from bot.chat.platform import RateLimit, Urgency
from bot.chat.rate_limits import RateLimiter, Scheduler

HERE, THERE = Place("C", "1"), Place("C", "2")
LIMITS = [
    RateLimit(("edit",), "bot", 5, 60),
    RateLimit(("edit",), "bot", 3, 60, holds_back=Urgency.PROGRESS),
    RateLimit(("post",), "thread", 1, 1),
]


def test_a_burst_goes_out_at_once_and_leaves_a_reserve_for_final_text():
    limiter = RateLimiter(LIMITS)
    for _ in range(3):
        assert limiter.delay("edit", HERE, Urgency.PROGRESS, now=10) == 0
        limiter.spend("edit", HERE, now=10)
    assert limiter.delay("edit", THERE, Urgency.PROGRESS, now=20) == 50
    for _ in range(2):
        assert limiter.delay("edit", THERE, Urgency.FINAL, now=20) == 0
        limiter.spend("edit", THERE, now=20)
    assert limiter.delay("edit", HERE, Urgency.FINAL, now=20) == 50


def test_a_429_pauses_that_call_for_those_who_share_its_limit():
    limiter = RateLimiter(LIMITS)
    limiter.pause("post", HERE, until=30)
    limiter.pause("edit", HERE, until=40)
    delays = [
        limiter.delay(c, p, Urgency.FINAL, 0) for c in ("post", "edit") for p in (HERE, THERE)
    ]
    assert delays == [30, 0, 40, 40]


@pytest.mark.parametrize("seed", range(5))
def test_no_window_ever_holds_more_calls_than_its_limit(seed):
    rng, limiter, now, sent = random.Random(seed), RateLimiter(LIMITS), 0, []
    for _ in range(200):
        place = rng.choice([HERE, THERE])
        now += rng.choice([0, 0, 1, 45])
        limiter.forget_past(now)
        now += limiter.delay("edit", place, rng.choice(list(Urgency)), now)
        limiter.spend("edit", place, now)
        sent.append(now)
    assert min(late - early for early, late in zip(sent, sent[5:], strict=False)) == 60


def test_a_token_bucket_allows_a_burst_then_an_even_pace_and_fills_up_again():
    limiter, now, sent = RateLimiter([RateLimit(("post",), "bot", 3, 6, token_bucket=True)]), 0, []
    for pause in (0, 0, 0, 0, 0, 4, 0, 0, 100, 0, 0, 0):
        now += pause
        now += limiter.delay("post", HERE, Urgency.FINAL, now)
        limiter.spend("post", HERE, now)
        sent.append(now)
    assert sent == [0, 0, 0, 2, 4, 8, 8, 10, 110, 110, 110, 112]


async def test_waiting_calls_go_by_urgency_then_in_order_of_arrival_and_before_a_newcomer():
    scheduler, served = Scheduler(RateLimiter([])), []

    async def wait(name, urgency):
        await scheduler.turn("edit", Place("C", name), urgency)
        served.append(name)

    scheduler.pause("edit", HERE, 300)
    async with anyio.create_task_group() as waiters:
        waiters.start_soon(wait, "progress 1", Urgency.PROGRESS)
        waiters.start_soon(wait, "text", Urgency.FIRST_TEXT)
        waiters.start_soon(wait, "progress 2", Urgency.PROGRESS)
        waiters.start_soon(wait, "sign", Urgency.FIRST_SIGN)
        waiters.start_soon(wait, "final", Urgency.FINAL)
        await anyio.wait_all_tasks_blocked()
        assert served == [] and not scheduler.take_free_turn("edit", HERE, Urgency.FINAL)
        scheduler.pause("edit", HERE, 0)
        assert scheduler.take_free_turn("edit", HERE, Urgency.FINAL)  # `run` is not running
    assert served == ["final", "sign", "text", "progress 1", "progress 2"]
