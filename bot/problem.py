"""The one exception that is meant for people."""

import logging

log = logging.getLogger(__name__)


class Problem(Exception):
    """Something that a person can mend. The text says what happened and what to do.

    Every frontend shows it as it stands, without a traceback. Any other exception is a bug.
    """


def explain(error: Exception) -> str:
    """Return the message to show a person for an error. A bug's traceback goes to the log."""
    if isinstance(error, Problem):
        return str(error)
    log.error("Unexpected error", exc_info=error)
    return (
        f"forkbot hit an unexpected {type(error).__name__}. Try again. "
        "If it recurs, the operator finds the details in forkbot's log."
    )
