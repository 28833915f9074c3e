"""The kinds of failure of a request to a forge. Each one's text has the cause and a remedy."""

from bot.problem import Problem


class TransientError(Problem):
    """A failure that may go away by itself: a rate limit, an outage, or the network."""


class NotFound(Problem):
    """The thing does not exist, or the forge hides it from the token."""


class AccessDenied(Problem):
    """The token is valid but may not do this, or there is no token and one is needed."""


class InvalidRequest(Problem):
    """The forge rejected the request as it was written. The message quotes its reason."""
