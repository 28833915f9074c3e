"""The same few examples in each run of the suite. `EXAMPLES_TIMES=100` tries many more."""

import os

from hypothesis import HealthCheck, settings


def seeded(examples):
    return settings(
        max_examples=examples * int(os.environ.get("EXAMPLES_TIMES", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
