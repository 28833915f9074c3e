"""A branch's work as commits on the remote."""
