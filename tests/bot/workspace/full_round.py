"""A round of all that a bot does to a data folder, for a process that may be killed in it."""

import sys
from pathlib import Path

import anyio

from bot.workspace.api import Owner, SandboxConfig, SetupCommand, WorkspaceSpec
from bot.workspace.local import LocalWorkspaces
from tests.bot.workspace.fixtures import DESCRIBE, sh

STEPS = ("fetch", "fill", "run", "save", "snapshot", "restore", "merge", "remove")
FILES = 40


async def play(data_dir, url, session, attempt, step=lambda name: None):
    """Each attempt at a session must work, wherever the one before was killed."""
    async with LocalWorkspaces(data_dir).running() as workspaces:
        await _play(workspaces, url, session, attempt, step)


async def _play(workspaces, url, session, attempt, step):
    config = SandboxConfig(setup=SetupCommand("cp package.json ~/installed"))

    def open_branch(name, origin):
        spec = WorkspaceSpec(Owner(session, name), name, url, start, origin, config)
        return workspaces.open(spec)

    step("fetch")
    start = await workspaces.fetch(url, "main")
    trunk = open_branch("trunk", None)
    step("fill")
    await trunk.prepare()
    assert await sh(trunk, "cat ~/installed; ls -A | grep forkbot || true") == session
    assert await sh(trunk, "cat many/* | uniq | wc -l") == "1", "half a merge is left"
    step("run")
    commit = f"echo {attempt} > app.py; git add -A; git commit -qm Work --allow-empty"
    await sh(trunk, f"setsid sleep 600 &> /dev/null & for _ in 1 2 3; do {commit}; done")
    step("save")
    kept = await trunk.folders.save()
    step("snapshot")
    base = await trunk.snapshot(None)
    step("restore")
    fork = open_branch(f"fork-{kept.files}", kept.files)
    assert await sh(fork, DESCRIBE) == await sh(trunk, DESCRIBE)
    await sh(fork, f"git fsck; echo {attempt} | tee many/*")
    theirs = await fork.snapshot(None)
    await trunk.close()
    step("merge")
    merged = await trunk.merge(base.tree, theirs.tree, label="fork")
    assert (merged.size.files, merged.conflicts) == (FILES, ())
    step("remove")
    await fork.close()
    await fork.folders.remove()
    step("end")


if __name__ == "__main__":
    anyio.run(play, Path(sys.argv[1]), *sys.argv[2:], lambda name: print(name, flush=True))
    sys.stdin.read()
