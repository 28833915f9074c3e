"""Turns events and stored data into what people read. Nothing here does I/O."""
