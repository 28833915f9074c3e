"""Runs a repository's `setup` once, and starts each session from the result."""
