"""What the bot says in answer to a command, or as news."""
