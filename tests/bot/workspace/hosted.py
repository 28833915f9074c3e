"""A repository on a server that wants a token, and a user whose git settings a test writes."""

import os
from functools import partial

import pytest

from tests.standins.git import GitServer


@pytest.fixture
def user_config(source, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("GIT_ASKPASS", raising=False)
    return partial(source.git, "config", f"--file={tmp_path / 'gitconfig'}")


@pytest.fixture
def git_server(source, tmp_path, user_config):
    with GitServer(tmp_path / "server") as server:
        server.shop = server.host("acme/shop", source.path)
        yield server


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script first on the bot's PATH."""

    def program(name, script):
        path = tmp_path / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{path.parent}:{os.environ['PATH']}")
        return path

    return program
