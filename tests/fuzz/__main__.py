"""Runs one target under atheris, guided by coverage. From the top of the repository:

    python -m pip install atheris
    python -m tests.fuzz proxy -max_total_time=60

Further arguments go to libFuzzer. An input that fails, or takes over 5 s or 1 GB, is saved in the
temporary folder. Give that file as an argument to run it again.
"""

import logging
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["bot", "h11"]):
    from tests.fuzz.targets import TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"Name a target: {', '.join(TARGETS)}.")
name, *arguments = sys.argv[1:]
target, folder = TARGETS[name], Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
(corpus := folder / "corpus").mkdir()
for number, seed in enumerate(target.seeds):
    (corpus / str(number)).write_bytes(seed)
escaped = ("".join(f"\\x{byte:02x}" for byte in word[:64]) for word in target.words)
(words := folder / "words").write_text("".join(f'"{word}"\n' for word in escaped))

options = [f"-dict={words}", f"-artifact_prefix={folder}/", "-timeout=5", "-rss_limit_mb=1024"]
if all(argument.startswith("-") for argument in arguments):
    arguments.append(str(corpus))
logging.disable()
atheris.Setup([sys.argv[0], *options, "-print_final_stats=1", *arguments], target.check)
atheris.Fuzz()
