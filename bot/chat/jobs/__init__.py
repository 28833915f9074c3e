"""What the bot owes a thread. It is logged first, so that a restart can take it up."""
