"""Gitea and Forgejo, behind the `Forge` protocol."""
