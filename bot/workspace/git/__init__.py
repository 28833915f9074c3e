"""Git on the host: the command, remotes and their credentials, and what a commit holds."""
