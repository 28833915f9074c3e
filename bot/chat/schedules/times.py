"""Parses the WHEN of `!schedule`, and computes when a schedule is next due.

Times are in UTC wherever they are compared or added, because Python compares two times of one zone
by their clock faces, which repeat when daylight saving ends.
"""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from bot.agent.messages import Frozen
from bot.phrases import plain
from bot.problem import Problem

SHORTEST_MINUTES = 15
_LONGEST_DAYS = 366
_LONGEST_TEXT = 200  # characters
_MINUTES = {"minute": 1, "min": 1, "hour": 60, "day": 24 * 60, "week": 7 * 24 * 60}
_WEEK = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_DAYS = {"daily": "*", "day": "*", "weekday": "1-5", "weekend": "0,6"} | {
    name: str(number) for number, day in enumerate(_WEEK) for name in (day, day[:3])
}
_SPAN = re.compile(rf"(every|in) (?:([0-9]{{1,9}}) ?|an? )?({'|'.join(_MINUTES)})s?")
_DAYS_AND_CLOCK = re.compile(
    r"(?:every |on )?([a-z, ]+?) (?:at )?([0-9]{1,2})(?::([0-9]{2}))? ?(am|pm)?"
)
_CRON = re.compile(r"[0-9*][0-9*,/-]*(?: [0-9a-z*,/#-]+)+")
# In a cron line, only a number follows a slash.
_ZONE = re.compile(r"utc|gmt|[a-z_]+(?:/[a-z][a-z0-9_+-]*)+", re.IGNORECASE)
_EXAMPLES = (
    "Write it like `weekdays 09:00`, `mondays 9am Europe/Berlin`, `every 2 hours`, "
    "`in 30 minutes`, or as a cron line such as `0 9 * * 1-5`."
)


class Timing(Frozen):
    """When a schedule fires: by a cron line, at an interval, or with neither, only once."""

    words: str
    """What the person wrote, without the zone."""
    zone: str
    cron: str | None = None
    every_minutes: int | None = None

    def next_after(self, due: datetime, now: datetime) -> datetime | None:
        """Return the first time after both `due` and `now`, or None if there is no further one."""
        now = max(due, now)
        if self.every_minutes:
            step = timedelta(minutes=self.every_minutes)
            return due + ((now - due) // step + 1) * step
        if self.cron:
            times = CronSim(_by_the_clock(self.cron), now.astimezone(_load_zone(self.zone)))
            # Within a repeated hour, the library also yields times of that hour's first pass.
            return next((utc for time in times if (utc := time.astimezone(UTC)) > now), None)
        return None

    def show(self, time: datetime) -> str:
        """Return a time as the clocks of this zone show it, with the zone's name."""
        local = time.astimezone(_load_zone(self.zone))
        return f"{local:%a} {local.day} {local:%b %Y, %H:%M} {self.zone}"


def parse_timing(text: str, default_zone: str, now: datetime) -> tuple[Timing, datetime]:
    """Return the timing that a text describes and its first time, or raise a `Problem`."""
    # People put a cron line in backticks or escape its stars, so that no chat app makes it bold.
    parts = re.sub(r"[`\\]", "", text).split()
    if len(text) > _LONGEST_TEXT:
        raise Problem(f"That is too long for a time. {_EXAMPLES}")
    zone = _zone_named(parts.pop() if parts and _ZONE.fullmatch(parts[-1]) else default_zone)
    words = " ".join(parts).lower()
    if span := _SPAN.fullmatch("every hour" if words == "hourly" else words):
        minutes, repeats = int(span[2] or 1) * _MINUTES[span[3]], span[1] == "every"
        if repeats:
            _require_long_enough(minutes)
        if not 0 < minutes <= _LONGEST_DAYS * _MINUTES["day"]:
            raise Problem(f"That must be between 1 minute and {_LONGEST_DAYS} days.")
        timing = Timing(words=words, zone=zone, every_minutes=minutes if repeats else None)
        return timing, now + timedelta(minutes=minutes)
    cron = words if _CRON.fullmatch(words) else _cron_of_phrase(words)
    _check_cron(cron, now)
    timing = Timing(words=words, zone=zone, cron=cron)
    if (first := timing.next_after(now, now)) is None:
        raise Problem("That cron line matches no day.")
    return timing, first


def _cron_of_phrase(words: str) -> str:
    """Return the cron line for days and a time of day, such as `mon, thu 7:30pm`."""
    match = _DAYS_AND_CLOCK.fullmatch(words)
    names = [name for name in re.findall("[a-z]+", match[1]) if name != "and"] if match else []
    days = [_DAYS.get(name.removesuffix("s"), "") for name in names]
    if not (match and days and all(days)):
        raise Problem(f"I cannot read `{plain(words)}` as a time. {_EXAMPLES}")
    hour, minute, half = int(match[2]), int(match[3] or 0), match[4]
    if minute > 59 or hour not in (range(1, 13) if half else range(24)):
        raise Problem(f"`{words[match.start(2) :]}` is no time of day.")
    if half:
        hour = hour % 12 + (12 if half == "pm" else 0)
    return f"{minute} {hour} * * {','.join(days)}"


def _check_cron(cron: str, now: datetime) -> None:
    if len(cron.split()) != 5:
        raise Problem(
            f"A cron line has five fields, and `{plain(cron)}` has {len(cron.split())}. "
            "If your chat app takes the stars away, put the line between backticks."
        )
    try:
        parsed = CronSim(cron, now)
    except (CronSimError, ValueError) as error:
        raise Problem(f"I cannot read the cron line `{plain(cron)}`: {error}.") from None
    times = sorted(hour * 60 + minute for hour in parsed.hours for minute in parsed.minutes)
    _require_long_enough(min(b - a for a, b in pairwise([*times, times[0] + _MINUTES["day"]])))


def _require_long_enough(minutes: int) -> None:
    if minutes < SHORTEST_MINUTES:
        raise Problem(f"A schedule's times must be at least {SHORTEST_MINUTES} minutes apart.")


def _by_the_clock(cron: str) -> str:
    """Spell out the stars of minutes and hours, unless the line is for every hour.

    Like Debian's cron, the library fires once in a skipped or a repeated hour only if neither field
    begins with a star.
    """
    minute, hour, days = cron.split(maxsplit=2)
    if hour == "*":
        return cron
    return f"{minute.replace('*', '0-59')} {hour.replace('*', '0-23')} {days}"


def _zone_named(name: str) -> str:
    """Return a zone's name as the time zone database spells it."""
    if name.upper() in ("UTC", "GMT"):
        return "UTC"
    for known in available_timezones():
        if known.lower() == name.lower():
            return known
    raise _unknown_zone(name)


def _load_zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise _unknown_zone(name) from None


def _unknown_zone(name: str) -> Problem:
    return Problem(
        f"I know no time zone `{plain(name)}`. Write one like `America/New_York`. "
        "If the name is right, the operator must install `tzdata`."
    )
