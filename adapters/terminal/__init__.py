"""A chat service for one person: it keeps the threads itself, and shows them in a terminal."""
