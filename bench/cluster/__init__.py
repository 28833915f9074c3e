"""Compares pods with the local mode. Run it under tests/cluster/with-cluster."""
