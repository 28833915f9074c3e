"""Takes a thread's work to its own branch on the remote, and loses nobody's commits."""
