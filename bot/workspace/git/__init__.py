"""Git on the host: the command, remotes and their credentials, and the repositories' mirrors."""
