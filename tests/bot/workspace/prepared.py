"""Threads on a repository that has a `setup`, and a loopback server that the setup can call."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pytest

from bot.workspace.api import SetupCommand
from bot.workspace.local import LocalWorkspaces

RUN_ID = "cat /proc/sys/kernel/random/uuid > ~/run"
"""Leaves a mark that differs for each run of a setup."""


@pytest.fixture
def thread(data_dir, source, open_workspace):
    """Each call stands for another process: it shares nothing but the data folder."""
    numbers = count()

    async def thread(setup, ref=None, *, of=None, origin=None, options=None, **config):
        """`of` is a thread whose session it joins."""

        async def resolve(name):
            return []

        workspaces = LocalWorkspaces(data_dir, resolve=resolve, **options or {})
        setup = SetupCommand(setup) if isinstance(setup, str) else setup
        name = f"thread-{next(numbers)}"
        session = of.spec.owner.session if of else name
        start = of.spec.start if of else await workspaces.fetch(source.url, ref)
        return await open_workspace(
            workspaces, session, name, source.url, start, origin, setup=setup, **config
        )

    return thread


@pytest.fixture
def push(source):
    def push(files, branch="main"):
        """Commit to a branch, which begins at main if it is new."""
        known = source.git("branch", "--list", branch)
        source.git("switch", *([branch] if known else ["--create", branch, "main"]))
        commit = source.commit(files)
        source.git("switch", "main")
        return commit

    return push


@pytest.fixture
def barrier():
    with Barrier() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.lifted.set()
        server.shutdown()


class Barrier(ThreadingHTTPServer):
    """`command` waits until the barrier is lifted, in a sandbox that may reach `host`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Waiter)
        self.arrivals, self.lifted = [], threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"
        fetch = f"import urllib.request as u; u.urlopen('http://{self.host}')"
        self.command = f'no_proxy= NO_PROXY= python3 -c "{fetch}"'

    def handle_error(self, request, client_address):
        """A sandbox that was stopped has hung up."""


class _Waiter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.arrivals.append(self.path)
        self.server.lifted.wait()
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass
