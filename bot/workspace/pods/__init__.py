"""Serves workspaces from Kubernetes, with a pod for each session.

The bot keeps the tokens, the mirrors, the checkpoints and the proxy. A pod keeps only copies, and
is trusted no more than a sandbox is. `protocol.py` lists all that the two ask of each other.

The bot's side begins in `workspaces.py`, and the pod's in `main.py`.
"""
