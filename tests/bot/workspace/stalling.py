"""A source that sends a little over half of itself, and then waits for the test's word."""

from random import Random

HALF_WAY = "receiving objects, 50%"


class Stall:
    """Works for a git whose user's settings are the file `config`."""

    def __init__(self, source, config):
        source.commit({f"{n}.bin": Random(n).randbytes(20_000) for n in range(100)})
        self._word = config.with_name("word")
        hook = config.with_name("stall")
        hook.write_text(
            f'#!/bin/sh\n"$@" > {hook}.pack\nhead -c 1080000 {hook}.pack\n'
            f"for _ in $(seq 1200); do test -e {self._word} || sleep 0.05; done\n"
            f'test "$(cat {self._word})" != fail && tail -c +1080001 {hook}.pack\n'
        )
        hook.chmod(0o755)
        source.git("config", f"--file={config}", "uploadpack.packObjectsHook", str(hook))

    def go_on(self):
        self._word.touch()

    def fail(self):
        draft = self._word.with_suffix(".draft")
        draft.write_text("fail")
        draft.replace(self._word)
