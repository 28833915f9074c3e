"""Runs the official MCP conformance suite against forkbot, one scenario at a time.

Usage: python -m tests.conformance SUITE_FOLDER REVISION [SCENARIO ...]
"""

import subprocess
import sys
from pathlib import Path

import yaml


def passes(suite, revision, scenario):
    """Run one scenario, and print its result, with the suite's output if it failed."""
    command = ["node", suite / "dist/index.js", "client", "--scenario", scenario]
    command += ["--spec-version", revision, "--timeout", "60000"]
    command += ["--command", f"{sys.executable} -m tests.conformance.driver"]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(
        f"FAILED {scenario}\n{run.stdout}" if run.returncode else f"passed {scenario}", flush=True
    )
    return run.returncode == 0


def main(folder, revision, *chosen):
    suite = Path(folder)
    required = yaml.safe_load((suite / f"requirements/{revision}.yaml").read_text())["client"]
    results = [passes(suite, revision, scenario) for scenario in chosen or required]
    print(f"{revision}: {sum(results)} of {len(results)}")


main(*sys.argv[1:])
