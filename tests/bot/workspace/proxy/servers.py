"""Loopback servers for the proxy to reach. A sandbox keeps 127.0.0.1 to itself, so not that one."""

import socket
import ssl
import subprocess
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

ADDRESS = "127.0.0.2"


class Site(ThreadingHTTPServer):
    """Serves `pages` and echoes uploads. As a proxy, it joins every tunnel to `tunnels_to`."""

    def __init__(self, certificate=None):
        super().__init__((ADDRESS, 0), Handler, bind_and_activate=False)
        self.socket.bind(self.server_address)  # the class's own way looks its name up
        self.server_address = self.socket.getsockname()
        self.server_activate()
        self.host = f"{ADDRESS}:{self.server_address[1]}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        self.pages = {"/": b"hello"}
        self.requests = []
        self.tunnels_to = None
        self.wants_login = False
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        page = self.server.pages.get(self.path)
        if self.server.wants_login:
            self.answer(407, str(self.headers).encode())
        else:
            self.answer(404 if page is None else 200, page or b"")

    def do_HEAD(self):
        self.do_GET()

    def do_POST(self):
        self.answer(200, self.rfile.read(int(self.headers["Content-Length"])))

    def do_CONNECT(self):
        if self.server.wants_login:
            self.do_GET()
            return
        self.answer(200, b"")
        self.close_connection = True
        with socket.create_connection(self.server.tunnels_to.server_address) as far:
            Thread(target=copy, args=[self.connection, far], daemon=True).start()
            copy(far, self.connection)

    def answer(self, status, body):
        self.server.requests.append((f"{self.command} {self.path}", self.headers))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def make_certificate(path):
    """One file with a server's key, its certificate and that of its authority."""

    def issue(options):
        command = f"""
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2
            -keyout - -out - {options}
        """
        return subprocess.run(command.split(), check=True, capture_output=True).stdout

    names = f"IP:{ADDRESS},IP:192.0.2.1,DNS:packages.example.com,DNS:index.example.com"
    path.write_bytes(authority := issue("-subj /CN=authority -addext keyUsage=keyCertSign"))
    server = issue(f"""
        -subj /CN=server -CA {path} -CAkey {path} -addext basicConstraints=CA:FALSE
        -addext subjectAltName={names}
    """)
    path.write_bytes(server + authority[authority.index(b"-----BEGIN CERTIFICATE") :])
    return path
