"""Git in a folder of the workspace, without the hooks that `setup` or the model has installed."""

import os
import subprocess
from collections.abc import Mapping

_NO_HOOKS = ["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]


def git(
    folder: str,
    *arguments: str,
    given: bytes = b"",
    env: Mapping[str, str] = {},
    timeout: float | None = None,
) -> bytes:
    result = subprocess.run(
        ["git", *_NO_HOOKS, *arguments],
        cwd=folder,
        env={**os.environ, **env},
        input=given,
        capture_output=True,
        timeout=timeout,
    )
    if result.returncode:
        raise OSError(result.stderr[-2000:].decode(errors="replace"))
    return result.stdout
