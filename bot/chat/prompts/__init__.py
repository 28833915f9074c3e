"""A prompt, with its repository, its files and its background."""
