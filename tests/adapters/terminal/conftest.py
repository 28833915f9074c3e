import logging
import os
import sys

import pytest

from tests.adapters.terminal.driver import TerminalSetup
from tests.scenarios.installed import make_repo
from tests.standins.model import ModelStandin


@pytest.fixture
async def model():
    async with ModelStandin() as model:
        yield model


@pytest.fixture
def terminal(tmp_path, monkeypatch, caplog):
    """In a repository, with an empty home folder. No test may leave an error in the log."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "USER": "ada"}
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(make_repo(tmp_path / "shop"))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    for package in ("adapters", "bot"):
        caplog.set_level(logging.INFO, package)  # this puts their levels back afterwards
    yield TerminalSetup(tmp_path)
    logging.captureWarnings(False)
    assert [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR] == []
