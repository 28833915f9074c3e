"""Sets up the log, as text or as JSON, with every secret masked."""

import json
import logging
import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from logging.handlers import RotatingFileHandler
from pathlib import Path
from types import TracebackType
from typing import Literal

from bot.secrets import Secrets
from bot.settings import Table
from bot.telemetry import log_ids

log = logging.getLogger(__name__)

# Characters that would end a line, control a terminal or reverse the text's direction.
_CONTROL_CHARACTERS = re.compile("[\0-\b\n-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class LogSettings(Table):
    """The `[log]` table."""

    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"


def start_logging(settings: LogSettings, secrets: Secrets, file: Path | None = None) -> None:
    """Send the log and any crash to standard error or, if one is given, to a rotating file."""
    level = logging.getLevelNamesMapping()[settings.level.upper()]
    handler: logging.Handler = logging.StreamHandler()
    if file:
        handler = RotatingFileHandler(file, maxBytes=2**20, backupCount=1, errors="replace")
    handler.setFormatter({"text": TextLines, "json": JsonLines}[settings.format](secrets))
    # Below a warning, the libraries log whole payloads.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING))
    for package in ("adapters", "bot"):
        logging.getLogger(package).setLevel(level)
    logging.captureWarnings(True)
    sys.excepthook = partial(_log_crash, file)


def _log_crash(
    file: Path | None,
    kind: type[BaseException],
    error: BaseException,
    traceback: TracebackType | None,
) -> None:
    log.critical("forkbot crashed", exc_info=(kind, error, traceback))
    if file:
        print(f"forkbot crashed. Its log is {file}.", file=sys.stderr)


class _MaskingFormatter(logging.Formatter):
    """The base of both formats. It masks before escaping, which would disguise a secret."""

    def __init__(self, secrets: Secrets) -> None:
        super().__init__()
        spellings = (each for value in secrets.values for each in _spellings(value))
        self._mask = Secrets(spellings, issued=secrets.issued).mask

    def masked_ids(self) -> dict[str, str]:
        return {name: self._mask(value) for name, value in log_ids.get().items()}

    def masked_texts(self, record: logging.LogRecord) -> dict[str, str]:
        """Return the record's message and, if it has one, its traceback."""
        try:
            texts = {"message": record.getMessage()}
        except (TypeError, ValueError):  # `logging` would print the arguments unmasked.
            texts = {"message": f"{record.msg} {record.args}"}
        if record.exc_info:
            texts["traceback"] = self.formatException(record.exc_info)
        return {name: self._mask(text) for name, text in texts.items()}


class TextLines(_MaskingFormatter):
    """Formats a record for people. Later lines are indented, so no message can forge a record."""

    def format(self, record: logging.LogRecord) -> str:
        first, *rest = "\n".join(self.masked_texts(record).values()).split("\n")
        head = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname} {first}"
        if ids := self.masked_ids():
            head += f" [{' '.join(f'{name}={value}' for name, value in ids.items())}]"
        lines = [head, *(f"  | {line}" for line in rest)]
        return "\n".join(map(_escape_controls, lines))


class JsonLines(_MaskingFormatter):
    """Formats a record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "level": record.levelname.lower(), "logger": record.name}
        return json.dumps(head | self.masked_ids() | self.masked_texts(record))


def _escape_controls(line: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], line)


def _spellings(secret: str) -> Iterator[str]:
    """Yield each form in which a secret can appear in the log.

    An error may quote it, and the traceback of an exception group indents each of its lines.
    """
    yield from (secret, *secret.splitlines())
    yield json.dumps(secret)[1:-1]
    yield repr(secret)[1:-1]
    yield repr(f'{secret}"')[1:-2]  # Beside a double quote, a single one is escaped.
