"""The program that works on a branch's files for the bot: checkpoints, diffs and commits.

Its sandbox has no network and never runs the model's commands. `main.py` lists its operations.
"""
