"""Pushes and pull requests, and the news of them that comes back to the thread."""
