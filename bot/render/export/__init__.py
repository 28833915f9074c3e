"""A session as a file to keep: a web page, Markdown, or a session of Tau."""
