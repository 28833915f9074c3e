"""A strict GitHub on loopback: the REST API, its log storage and the repositories."""

from .standin import GitHubStandin

__all__ = ["GitHubStandin"]
