"""The bot's one copy of each repository, with its submodules."""
