"""Reads HTTP's `Retry-After` header. Each caller has its own default and its own longest wait."""

import math
import time
from datetime import UTC
from email.utils import parsedate_to_datetime


def parse_retry_after(header: str | None) -> float | None:
    """Return the seconds to wait, or None unless the header holds a finite number or a date.

    Some servers send a fraction, although HTTP allows none. A time in the past gives 0.
    """
    if not header:
        return None
    try:
        seconds = float(header)
    except ValueError:
        try:
            date = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return None
        # One of HTTP's three date formats names no zone, but all are in UTC.
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return max(0, seconds) if math.isfinite(seconds) else None
