"""The log, as text or as JSON."""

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
from bot.telemetry import subject

log = logging.getLogger(__name__)

# What would end a line, steer a terminal or turn the text around.
_CONTROLS = re.compile("[\0-\b\n-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class LogSettings(Table):
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"


def start_logging(settings: LogSettings, secrets: Secrets, file: Path | None = None) -> None:
    """To standard error, unless a file is given."""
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


class _Masking(logging.Formatter):
    """Masks before anything is escaped, since that would change how a secret is spelled."""

    def __init__(self, secrets: Secrets) -> None:
        super().__init__()
        spellings = (each for value in secrets.values for each in _spellings(value))
        self._mask = Secrets(spellings, issued=secrets.issued).mask

    def ids(self) -> dict[str, str]:
        return {name: self._mask(value) for name, value in subject.get().items()}

    def words(self, record: logging.LogRecord) -> dict[str, str]:
        try:
            words = {"message": record.getMessage()}
        except (TypeError, ValueError):  # or `logging` would print the arguments unmasked
            words = {"message": f"{record.msg} {record.args}"}
        if record.exc_info:
            words["traceback"] = self.formatException(record.exc_info)
        return {name: self._mask(text) for name, text in words.items()}


class TextLines(_Masking):
    def format(self, record: logging.LogRecord) -> str:
        first, *rest = "\n".join(self.words(record).values()).split("\n")
        head = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname} {first}"
        if ids := self.ids():
            head += f" [{' '.join(f'{name}={value}' for name, value in ids.items())}]"
        lines = [head, *(f"  | {line}" for line in rest)]
        return "\n".join(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], each) for each in lines)


class JsonLines(_Masking):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "level": record.levelname.lower(), "logger": record.name}
        return json.dumps(head | self.ids() | self.words(record))


def _spellings(secret: str) -> Iterator[str]:
    """An error may quote a secret, and the traceback of a group indents each line of one."""
    yield from (secret, *secret.splitlines())
    yield json.dumps(secret)[1:-1]
    yield repr(secret)[1:-1]
    yield repr(f'{secret}"')[1:-2]  # beside a double quote, a single one is escaped
