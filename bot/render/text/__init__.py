"""Parses Markdown into blocks, and lays the blocks out as pages that fit a platform."""
