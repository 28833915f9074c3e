"""Checks a workspace's commits in a staging repository, and pushes them."""
