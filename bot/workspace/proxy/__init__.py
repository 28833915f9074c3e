"""The egress proxy, which is a sandbox's only way to the network."""
