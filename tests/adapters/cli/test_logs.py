import json
import logging
import re
import subprocess
import sys

import pytest

from adapters.cli.logs import JsonLines, TextLines
from bot.secrets import Secrets
from bot.telemetry import log_context

FORGED = "x\n2026-01-01 00:00:00 INFO forged\r\x1b[2J\x85\u2028\u202e\v\0"


def line(form, message, *arguments, error=None, secrets=()):
    info = error and (type(error), error, None)
    record = logging.LogRecord("bot.chat", logging.WARNING, "", 0, message, arguments, info)
    record.created, record.msecs = 1772442847.125, 125
    return form(Secrets(secrets)).format(record)


def test_a_line_carries_the_ids_of_its_block_and_no_others():
    with log_context(platform="slack", thread=None), log_context(session="abc"):
        text, data = line(TextLines, "Hello %s.", "Zoë"), line(JsonLines, "Hello %s.", "Zoë")
    assert re.fullmatch(
        r"2026-03-0\d [\d:]{8} WARNING Hello Zoë. \[platform=slack session=abc]", text
    )
    assert json.loads(data) == {
        "time": "2026-03-02T09:14:07.125+00:00",
        "level": "warning",
        "logger": "bot.chat",
        "platform": "slack",
        "session": "abc",
        "message": "Hello Zoë.",
    }
    assert line(TextLines, "Alone.").endswith(" WARNING Alone.")


def test_no_message_id_or_error_forges_a_line():
    with log_context(channel=FORGED):
        text = line(TextLines, "%s", FORGED, error=ValueError(FORGED))
        data = line(JsonLines, "%s", FORGED, error=ValueError(FORGED))
    escaped = r"2026-01-01 00:00:00 INFO forged\r\x1b[2J\x85\u2028\u202e\x0b\x00"
    assert text[20:].splitlines() == [
        rf"WARNING x [channel=x\n{escaped}]",
        f"  | {escaped}",
        "  | ValueError: x",
        f"  | {escaped}",
    ]
    assert data.isprintable() and json.loads(data)["message"] == FORGED


@pytest.mark.parametrize("form", [TextLines, JsonLines])
@pytest.mark.parametrize(
    "secret", ['hunter2"\\hunter2', "hunter2'é\thunter2", "hunter2-first\nhunter2-second"]
)
def test_a_secret_is_masked_however_it_is_quoted(form, secret):
    quoted = f"{secret} {secret!r} {json.dumps(secret)} {[secret + chr(34)]}"
    error = ExceptionGroup("group", [ValueError(secret), KeyError(secret)])
    with log_context(thread=secret):
        written = line(form, "%s", quoted, error=error, secrets=[secret])
    assert "hunter2" not in written and "KeyError" in written
    assert "[secret]" in line(form, "%d is no number", secret, secrets=[secret])


def test_the_level_holds_and_a_crash_is_a_masked_line_too():
    program = """
import logging, warnings
from adapters.cli.logs import LogSettings, Secrets, start_logging
start_logging(LogSettings(format="json", level="debug"), Secrets(["hunter2-token"]))
logging.getLogger("bot.chat").debug("ours")
logging.getLogger("slack_sdk").info("a payload")
warnings.warn("careful")
raise KeyError("hunter2-token")
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    ours, warning, crash = map(json.loads, ran.stderr.splitlines())
    assert (ours["message"], warning["logger"]) == ("ours", "py.warnings")
    assert crash["level"] == "critical" and crash["traceback"].endswith("KeyError: '[secret]'")
