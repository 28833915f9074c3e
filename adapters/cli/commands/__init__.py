"""The command line as `--help` shows it. Each command loads what it needs only when it runs."""
