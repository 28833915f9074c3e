"""Access to a code forge: issues, pull requests and checks. GitHub is the only one so far."""
