"""Mirrors, sandboxed clones, checkpoints and pushes. Other packages use them through `api`."""
