"""Writes a session as a file: a web page, Markdown, or a session for the Tau agent."""
