"""GitLab on loopback: its REST API, and real git over HTTP."""

from .standin import GitLabStandin

__all__ = ["GitLabStandin"]
