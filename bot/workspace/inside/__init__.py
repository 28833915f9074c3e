"""Programs that run inside a sandbox, a package each, and the modules that they share.

They import only the standard library and each other.
"""
