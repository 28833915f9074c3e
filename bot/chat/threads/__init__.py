"""A thread: how it is opened and found, and the runs and races that go on in it."""
