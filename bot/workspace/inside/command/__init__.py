"""The `forkbot` command, with which the model asks the bot for what only it can do."""
