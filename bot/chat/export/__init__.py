"""From the log and the snapshots to an export, for `!export` and `forkbot export` alike."""
