"""Holds each sandbox to its share of the host's memory, processes and disk."""
