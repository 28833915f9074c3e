"""Runs the `gitea` program with SQLite. A start takes seconds, so a pytest worker keeps one."""

import atexit
import getpass
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import httpx
import pytest

ADMIN = "operator"
PASSWORD = "not-a-secret-1"

_SETTINGS = """\
RUN_USER = {user}
WORK_PATH = {folder}
; CI has no other user. The server holds only test data, and listens only on loopback.
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DOMAIN = 127.0.0.1
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[repository]
ROOT = {folder}/repositories
[security]
INSTALL_LOCK = true
DISABLE_WEBHOOKS = true
PASSWORD_HASH_ALGO = pbkdf2$2$8
; Short pages make it cheap to test a list that has several.
[api]
MAX_RESPONSE_ITEMS = 10
DEFAULT_PAGING_NUM = 10
[oauth2]
ENABLED = false
JWT_SIGNING_ALGORITHM = HS256
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
; A push that was still queued would be applied to the next test's repository of that name.
[queue.push_update]
TYPE = immediate
[log]
LEVEL = warn
"""
# The pipe closes however pytest ends, and then the server's own process group is killed.
_TETHERED = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null'


@cache
def shared_gitea():
    """Return this process's server, which is started at first use."""
    program = shutil.which(os.environ.get("FORKBOT_GITEA", "gitea")) or shutil.which("gitea")
    if program is None:
        if os.environ.get("FORKBOT_REQUIRE_GITEA"):
            pytest.fail("Gitea is not installed, and FORKBOT_REQUIRE_GITEA is set.")
        pytest.skip("Gitea is not installed. Run `make gitea`.")
    gitea = GiteaProcess(program, Path(tempfile.mkdtemp(prefix="forkbot-gitea-")))
    atexit.register(gitea.remove)
    gitea.start()
    return gitea


def wait_until(condition, what):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gitea never got to {what}."
        time.sleep(0.03)
    return result


class GiteaProcess:
    """One server, with an administrator who can act as anyone."""

    def __init__(self, program, folder):
        self.folder = folder
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "USER": getpass.getuser()}
        self.http = httpx.Client(trust_env=False, verify=False, timeout=120)
        self._command = [program, "--config", folder / "app.ini"]
        self._process = None

    def start(self):
        self._configure()
        self._run("migrate")
        account = ["--username", ADMIN, "--password", PASSWORD, "--email", f"{ADMIN}@example.com"]
        self._run("admin", "user", "create", "--admin", *account)
        self._token = self._run("admin", "user", "generate-access-token", "-u", ADMIN, "--raw")
        for _ in range(5):  # another process may take the port before Gitea does
            with (self.folder / "output").open("w") as output:
                self._process = subprocess.Popen(
                    ["sh", "-c", _TETHERED, "sh", *self._command, "web"],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env=self.env,
                    start_new_session=True,
                )
            wait_until(lambda: self._process.poll() is not None or self._answers(), "listen")
            if self._process.poll() is None:
                return
            self._stop()
            self._configure()
        raise AssertionError((self.folder / "output").read_text())

    def remove(self):
        self.http.close()
        self._stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def send(self, method, path, data=None, *, by=ADMIN):
        """Send a request to the API as a user, and return the response."""
        headers = {"Authorization": f"token {self._token}", "Sudo": by}
        return self.http.request(method, f"{self.url}/api/v1/{path}", json=data, headers=headers)

    def api(self, method, path, data=None, *, by=ADMIN):
        """Send a request that must succeed, and return its JSON."""
        response = self.send(method, path, data, by=by)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def sql(self, statement, *values):
        """Reach what the API does not: whether a check is under way, and a token's row."""
        with closing(sqlite3.connect(self.folder / "data/gitea.db", timeout=60)) as db, db:
            return db.execute(statement, values).fetchall()

    def _configure(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        settings = _SETTINGS.format(user=self.env["USER"], folder=self.folder, port=self._port)
        (self.folder / "app.ini").write_text(settings)

    def _run(self, *arguments):
        command = [*self._command, *arguments]
        ran = subprocess.run(command, env=self.env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout.strip().rpartition("\n")[2]

    def _answers(self):
        """Return whether this very server answers, as no other knows the token."""
        with suppress(httpx.TransportError, ValueError):
            return self.send("GET", "user").json().get("login") == ADMIN
        return False

    def _stop(self):
        if self._process:
            self._process.stdin.close()
            self._process.wait()
