"""The two programs that run inside sandboxes, and the modules that they share.

- `tool_server` runs the model's commands, so the bot trusts nothing in its sandbox.
- `worker` takes checkpoints, compares files and makes commits, in sandboxes that the model never
  reaches.

They import only the standard library and this package. Every sandbox starts a new interpreter, so
the code that runs most often avoids slow imports: `typing`, `subprocess`, `shutil` and `pathlib`.
"""
