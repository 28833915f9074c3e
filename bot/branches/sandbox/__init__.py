"""A branch's files, and what its sandbox may ask for."""
