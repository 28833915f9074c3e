"""Snapshots, compares and merges source files, in a sandbox that the model never reaches."""
