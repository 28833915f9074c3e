import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from bot.chat.schedules.times import parse_timing
from bot.problem import Problem

NOW = datetime(2027, 1, 1, 12, 0, tzinfo=UTC)  # a Friday
ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "UTC"]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("weekdays 09:00", "Mon 4 Jan 2027, 09:00 UTC"),
        ("Daily 7:30", "Sat 2 Jan 2027, 07:30 UTC"),
        ("mondays 9am america/new_york", "Mon 4 Jan 2027, 09:00 America/New_York"),
        ("every tue and thu at 12:15 am", "Tue 5 Jan 2027, 00:15 UTC"),
        ("weekends 12pm", "Sat 2 Jan 2027, 12:00 UTC"),
        ("every 2 hours", "Fri 1 Jan 2027, 14:00 UTC"),
        ("hourly", "Fri 1 Jan 2027, 13:00 UTC"),
        ("in 1 minute Asia/Kolkata", "Fri 1 Jan 2027, 17:31 Asia/Kolkata"),
        ("`*/15 * * * *`", "Fri 1 Jan 2027, 12:15 UTC"),
        (r"0 9 \* \* MON#2 utc", "Mon 11 Jan 2027, 09:00 UTC"),
        ("daily 9am Etc/GMT+5", "Fri 1 Jan 2027, 09:00 Etc/GMT+5"),
        ("0 9 * * tue/2", "Sat 2 Jan 2027, 09:00 UTC"),
        ("0 0 29 2 *", "Tue 29 Feb 2028, 00:00 UTC"),
    ],
)
def test_the_first_time(text, first):
    timing, due = parse_timing(text, "UTC", NOW)
    assert timing.show(due) == first


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("now and then", "cannot read"),
        ("daily 24:00", "no time of day"),
        ("daily 13pm", "no time of day"),
        ("daily 9am Mars/Olympus", "no time zone"),
        ("every 14 minutes", "15 minutes apart"),
        ("* * * * *", "15 minutes apart"),
        ("0,55 0,23 * * *", "15 minutes apart"),
        ("in 0 minutes", "between 1 minute"),
        ("every 999999999 weeks", "between 1 minute"),
        ("0 9 1-5", "backticks"),
        ("0 0 9 * * *", "five fields"),
        ("61 9 * * *", "Bad minute"),
        ("0 9 31 2 *", "Bad day-of-month"),
        ("0 9 */31 2 MON#5", "matches no day"),
        ("daily " * 50, "too long"),
    ],
)
def test_what_is_refused(text, error):
    with pytest.raises(Problem, match=error):
        parse_timing(text, "UTC", NOW)


def times_of(text, zone, count):
    timing, due = parse_timing(text, zone, NOW)
    times = [due]
    while len(times) < count:
        times.append(timing.next_after(times[-1], times[-1]))
    return times


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("text", ["daily 1:45", "daily 2:15", "*/60 2 * * *", "*/60 1 * * *"])
def test_a_daily_time_fires_once_a_day_through_both_changes_of_the_clocks(text, zone):
    days = [time.astimezone(ZoneInfo(zone)).date() for time in times_of(text, zone, 365)]
    assert days == [days[0] + timedelta(days=number) for number in range(365)]


def test_a_start_within_the_repeated_hour_does_not_fire_its_first_pass():
    second_pass = datetime(2027, 10, 31, 1, 10, tzinfo=UTC)
    timing, due = parse_timing("daily 2:30", "Europe/Berlin", second_pass)
    assert timing.show(due) == "Mon 1 Nov 2027, 02:30 Europe/Berlin"


@pytest.mark.parametrize("seed", range(20))
def test_after_downtime_the_next_time_is_the_first_that_was_not_missed(seed):
    pick = random.Random(seed)
    text = pick.choice(["every 30 hours", "weekdays 2:30", "15 */8 * * 0", "0,30 2 * * *"])
    zone = pick.choice(ZONES)
    times, (timing, _) = times_of(text, zone, 300), parse_timing(text, zone, NOW)
    for _ in range(50):
        now = times[0] + (times[-1] - times[0]) * pick.random()
        assert timing.next_after(times[0], now) == next(time for time in times if time > now)


@pytest.mark.parametrize("seed", range(5))
def test_any_text_gives_a_later_time_or_a_problem(seed):
    pick = random.Random(seed)
    words = [*"*0195L`-/,#²"] + ["*"] * 9 + ["every", "in", "mon", "hours", "9am", "*/0", "1-5"]
    for _ in range(500):
        text = "".join(
            pick.choice(words) + pick.choice("   ,")[:1] for _ in range(pick.randrange(7))
        )
        try:
            _, due = parse_timing(text, "UTC", NOW)
        except Problem:
            continue
        assert due > NOW, text
