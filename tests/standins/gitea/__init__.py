"""A real Gitea on loopback. It is no stand-in, but tests drive it like the other forges."""

from tests.standins.gitea.world import RealGitea

__all__ = ["RealGitea"]
