"""Commits, merges and packs a branch's work, in a sandbox with no network and no secrets."""
