import time

import pytest

from bot.retry_after import parse_retry_after


@pytest.fixture
def in_tokyo():
    """Set the clock to the start of 1970 in UTC, on a machine whose zone is another."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: 0)
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        ("0", 0),
        ("1.5", 1.5),
        ("-3", 0),
        ("Thu, 01 Jan 1970 00:05:00 GMT", 300),
        ("Thursday, 01-Jan-70 00:05:00 GMT", 300),
        ("Thu Jan  1 00:05:00 1970", 300),
        ("Wed, 31 Dec 1969 23:00:00 GMT", 0),
        (f"1 Jan {'9' * 20} 00:00:00 GMT", None),
        *((header, None) for header in (None, "", "soon", "inf", "nan")),
    ],
)
def test_a_wait_is_a_finite_number_or_a_date_in_utc(in_tokyo, header, seconds):
    assert parse_retry_after(header) == seconds
