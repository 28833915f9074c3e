"""The way in for all that people do: once, in order, if allowed, and on to what it means."""
