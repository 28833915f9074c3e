"""`git http-backend` and Git LFS's batch API on loopback, behind a token."""

import hashlib
import json
import os
import subprocess
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

TOKEN = "ghp_standin0123456789abcdefghijklmnopqrs"


class GitServer:
    """Serves the bare repositories under `root`, in threads, so that a test may block on git."""

    def __init__(self, root, ip="127.0.0.1"):
        self.root, self._ip = root, ip
        self.token = TOKEN
        self.read_only = False
        self.gate = None  # gives the status for a password, an address and a body, or else None
        self.moved_to = None  # another server's address, to which requests are redirected
        self.moves_strangers = True  # or only those that have the token
        self.passwords = []  # every one that was offered
        self.requests = []  # (method, path, status)
        self.lfs = {}  # the content of Git LFS files, by its SHA-256
        self.lfs_is_full = False
        self.lfs_hanging = set()  # the content whose download never begins
        self.hung, self.closing = Event(), Event()

    def __enter__(self):
        self._server = ThreadingHTTPServer((self._ip, 0), _Handler)
        self._server.git = self
        self.url = f"http://{self._ip}:{self._server.server_port}"
        Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def host(self, name, source):
        """Copy a repository to `OWNER/NAME`, and return its address."""
        command = ["git", "clone", "--quiet", "--bare", source, self.folder(name)]
        subprocess.run(command, check=True)
        return f"{self.url}/{name}"

    def folder(self, name):
        return self.root / f"{name}.git"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        git, body = self.server.git, self._body()
        path, _, query = self.path.partition("?")
        login = b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if login:
            git.passwords.append(login.partition(":")[2])
        if git.moved_to and (git.moves_strangers or login.partition(":")[2] == git.token):
            return self._reply(301, [f"Location: {git.moved_to}{self.path}"], b"")
        status = git.gate and git.gate(login.partition(":")[2], self.path, body)
        if status in (403, 404):
            return self._reply(status, ["Content-Type: text/plain"], b"Not granted.")
        if status != 200 and login.partition(":")[2] != git.token:
            challenge = ['WWW-Authenticate: Basic realm="GitHub"', "Content-Type: text/plain"]
            return self._reply(401, challenge, b"Invalid username or token.")
        if git.read_only and "git-receive-pack" in self.path:
            denial = b"Write access to repository not granted."
            return self._reply(403, ["Content-Type: text/plain"], denial)
        if "/info/lfs/" in path:
            return self._lfs(path, body)
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(git.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "token",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        ran = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, capture_output=True
        )
        head, _, content = ran.stdout.partition(b"\r\n\r\n")
        lines = head.decode().split("\r\n")
        status = next((int(line[8:11]) for line in lines if line.startswith("Status: ")), 200)
        return self._reply(status, [line for line in lines if line[:8] != "Status: "], content)

    do_POST = do_PUT = do_GET  # noqa: N815

    def _lfs(self, path, body):
        """As git-lfs's docs/api/batch.md and basic-transfers.md describe it."""
        git, (folder, _, name) = self.server.git, path.rpartition("/")
        if self.command == "PUT":
            assert hashlib.sha256(body).hexdigest() == name
            git.lfs[name] = body
            return self._reply(200, [], b"")
        if name in git.lfs_hanging:
            git.hung.set()
            return git.closing.wait()
        if self.command == "GET":
            return self._reply(200, ["Content-Type: application/octet-stream"], git.lfs[name])
        request, kind = json.loads(body), ["Content-Type: application/vnd.git-lfs+json"]
        operation = request["operation"]
        if operation == "upload" and git.lfs_is_full:
            return self._reply(507, kind, b'{"message": "This repository is over its data quota."}')
        for each in request["objects"]:
            if (each["oid"] in git.lfs) == (operation == "download"):
                each["actions"] = {operation: {"href": f"{git.url}{folder}/{each['oid']}"}}
            elif operation == "download":
                each["error"] = {"code": 404, "message": "Object does not exist on the server"}
        return self._reply(200, kind, json.dumps({"objects": request["objects"]}).encode())

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _reply(self, status, headers, content):
        self.server.git.requests.append((self.command, self.path, status))
        self.send_response(status)
        for header in [*headers, f"Content-Length: {len(content)}"]:
            self.send_header(*header.split(": ", 1))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
