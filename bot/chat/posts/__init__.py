"""The way out: from a run's events to posts that are edited in place, within rate limits."""
