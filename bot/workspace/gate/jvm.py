"""The proxy and the trusted authorities for the JVM, which ignores the usual variables.

JAVA_TOOL_OPTIONS would make every JVM print a line, and a project that sets it would lose the
proxy. So a sandbox sees changed copies of each JDK's own `net.properties` and `cacerts`.
"""

import hashlib
import re
import shutil
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from bot.workspace.gate import trust
from bot.workspace.inside.helper import relay
from bot.workspace.sandbox.system import HOSTNAME, search_path

_PROPERTIES = [
    f"{scheme}.{setting}"
    for scheme in ("http", "https")
    for setting in ("proxyHost=127.0.0.1", f"proxyPort={relay.PORT}")
]
PROXY_OPTIONS = " ".join(f"-D{line}" for line in _PROPERTIES)
"""For Maven and Gradle, which may run on a JDK that was downloaded inside the sandbox."""

# Maven 3.9 asks the JVM for a proxy only if it is told to. `mvn` and `mvnw` read this file.
_MAVEN_OPTIONS = f"{PROXY_OPTIONS} -Daether.connector.http.useSystemProperties=true"
MAVEN_FILES = {"/etc/mavenrc": f'export MAVEN_OPTS="{_MAVEN_OPTIONS} $MAVEN_OPTS"\n'.encode()}

# The JVM adds localhost and the loopback addresses to the exceptions.
_NET_PROPERTIES = "\n".join(["", *_PROPERTIES, f"http.nonProxyHosts={HOSTNAME}", ""]).encode()
_SYSTEM_HOMES = ("lib/jvm/*", "lib64/jvm/*", "java/*")
_CERTIFICATE_START = re.compile(rb"\x30\x82(..)\x30\x82..\xa0\x03\x02\x01\x02", re.DOTALL)


def replaced_files(toolchains: Sequence[Path], authorities: bytes | None) -> dict[Path, bytes]:
    """Return new contents for the files of each JDK that a sandbox sees, by their real paths."""
    homes = _homes(toolchains)
    files = {
        path: content + _NET_PROPERTIES
        for path, content in _read(homes, "conf/net.properties", "lib/net.properties")
    }
    if authorities:
        added = trust.certificates(authorities)
        for path, store in _read(homes, "lib/security/cacerts", "lib/security/jssecacerts"):
            files[path] = _keystore(dict.fromkeys([*_certificates_in(store), *added]))
    return files


def _homes(toolchains: Sequence[Path]) -> list[Path]:
    """Return the folders that may be a JDK. Java 8 keeps its files under `jre`."""
    homes = [home for pattern in _SYSTEM_HOMES for home in Path("/usr").glob(pattern)]
    for folder in toolchains:
        homes += [folder, folder / "lib/jvm"]
    if java := shutil.which("java", path=search_path(toolchains)):
        homes.append(Path(java).resolve().parent.parent)
    return [*homes, *(home / "jre" for home in homes)]


def _read(homes: Sequence[Path], *names: str) -> Iterator[tuple[Path, bytes]]:
    for path in {(home / name).resolve() for home in homes for name in names}:
        with suppress(OSError):
            yield path, path.read_bytes()


def _certificates_in(store: bytes) -> Iterator[bytes]:
    """Yield a JDK's own authorities. Its store, JKS or PKCS #12, holds them as plain DER."""
    for start in _CERTIFICATE_START.finditer(store):
        yield store[start.start() : start.end(1) + int.from_bytes(start[1])]


def _keystore(certificates: Iterable[bytes]) -> bytes:
    """Return a JKS file of trusted certificates, with the JDK's usual password."""

    def text(value: str) -> bytes:
        return struct.pack(">H", len(value)) + value.encode()

    entries = [
        struct.pack(">I", 2)  # a trusted certificate
        + text(f"authority-{number}")
        + bytes(8)  # its date
        + text("X.509")
        + struct.pack(">I", len(certificate))
        + certificate
        for number, certificate in enumerate(certificates)
    ]
    body = struct.pack(">III", 0xFEEDFEED, 2, len(entries)) + b"".join(entries)
    salt = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # the format fixes these words
    return body + hashlib.sha1(salt + body, usedforsecurity=False).digest()
