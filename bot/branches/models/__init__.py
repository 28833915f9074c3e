"""Which model a branch asks, and what it may spend."""
