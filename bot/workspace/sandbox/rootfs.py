"""The root file system of every sandbox: some of the host's folders, and a few files of its own.

The operator's toolchains are mounted too, once they have been checked to expose no secret.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import filter as matching
from functools import cache
from os.path import exists, expanduser, isdir, normpath, realpath
from pathlib import Path

import bot
from bot.disk import exposed_by
from bot.problem import Problem
from bot.workspace.api import HOME, SKILLS, WORKSPACE
from bot.workspace.inside import lfs
from bot.workspace.inside.protocol import GIT_SHIM
from bot.workspace.sandbox.backend import Mount, Program

# ruff: noqa: PTH110, PTH208 (pathlib would triple the cost of listing a sandbox's mounts)

USER_ID = 1000
HOSTNAME = "sandbox"
PROGRAMS = "/forkbot"
COMMAND = f"{PROGRAMS}/bin/forkbot"
_GITCONFIG = "[user]\nname = forkbot\nemail = forkbot@localhost\n[init]\ndefaultBranch = main\n"
SCRATCH = {"/tmp": 2 << 30, "/var/tmp": 1 << 30, "/dev/shm": 1 << 30, "/run": 64 << 20}
"""The folders in memory, with their sizes."""

_TOP_FOLDERS = [Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64")]

_WORKER_ETC = ["alternatives", "ld.so.cache"]
# An allowlist, because /etc is also where package managers and git keep credentials.
_ETC = """
    alternatives ld.so.* localtime timezone os-release debian_version locale.alias
    ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates crypto-policies
    pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf
    mime.types magic protocols services fonts terminfo
    java java-* maven/m2.conf maven/logging groovy python3*
""".split()  # noqa: SIM905

_HOME_PROGRAMS = [f"{HOME}/{folder}/bin" for folder in (".local", ".cargo", ".gem", "go")]
"""Where pip, rustup and cargo, gem and go install programs."""

_OWN_ETC = {
    "passwd": f"sandbox:x:{USER_ID}:{USER_ID}:forkbot:{HOME}:/bin/bash\n"
    "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
    "group": f"sandbox:x:{USER_ID}:\nnogroup:x:65534:\n",
    "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n",
    "host.conf": "multi on\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    # Debian's launcher fails without a file here, and Chromium's own sandbox needs a namespace.
    "chromium.d/forkbot": 'export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"\n',
}

_WORKER_OWN_ETC = ["passwd", "hosts", "nsswitch.conf"]

_SYSTEM_FOLDERS = ("/etc", "/proc", "/sys", "/dev", "/run")
_RESERVED_FOLDERS = (WORKSPACE, HOME, PROGRAMS, SKILLS, "/mirror", *_SYSTEM_FOLDERS)
_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
_MAIN_PROGRAMS = """
    git git-lfs make cmake gcc g++ clang python3 python pip uv poetry node npm yarn pnpm bun deno
    java mvn gradle cargo go ruby bundle php composer dotnet perl chromium psql sqlite3 redis-server
    curl wget rg jq file xxd ps unzip patch gdb strace
""".split()  # noqa: SIM905


@cache
def python() -> Path:
    """Return the interpreter that the bot's own virtual environment was made from."""
    version = sys.version_info
    return Path(sys.base_prefix, "bin", f"python{version.major}.{version.minor}")


def search_path(toolchains: Sequence[Path]) -> str:
    """Return the part of PATH that holds the host's programs."""
    system = ["/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin"]
    added = [str(folder / "bin") for folder in toolchains]
    if str(python().parent) not in system:
        added.append(str(python().parent))
    return ":".join([*added, *system])


def environment(program: Program, toolchains: Sequence[Path] = ()) -> dict[str, str]:
    """Return the environment variables of a sandbox that runs this program."""
    host_path = search_path(toolchains)
    if program != "tool_server":
        # No home folder: the model may have left programs and git settings there.
        return {"PATH": host_path, "LANG": "C.UTF-8"}
    # rustup's `cargo` is a stub that looks for the compiler in the home folder.
    rustup = next((folder for folder in toolchains if (folder / "update-hashes").is_dir()), None)
    return {
        "PATH": ":".join(
            [f"{PROGRAMS}/bin", *_HOME_PROGRAMS, str(Path(GIT_SHIM).parent), host_path]
        ),
        "HOME": HOME,
        "USER": "sandbox",
        "LOGNAME": "sandbox",
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "PAGER": "cat",
        "GIT_EDITOR": "true",
        "GIT_TERMINAL_PROMPT": "0",
        # Or .NET makes a file in memory that is larger than any limit on the size of files.
        "DOTNET_EnableWriteXorExecute": "0",
        "GEM_HOME": f"{HOME}/.gem",  # Ruby's own folder for gems is read-only
        **({"RUSTUP_HOME": str(rustup)} if rustup else {}),
    }


def links() -> dict[str, str]:
    """Return the symbolic links to create in a sandbox, each with its target."""
    merged = {str(path): str(path.readlink()) for path in _TOP_FOLDERS if path.is_symlink()}
    return merged | {"/var/run": "/run"}


def mounts(program: Program, toolchains: Sequence[Path] = ()) -> list[Mount]:
    """Return the host's folders and files that a sandbox sees, all read-only."""
    paths = [path for path in _TOP_FOLDERS if not path.is_symlink()]
    prefixes = [Path(sys.base_prefix), *toolchains]
    for prefix in sorted({*prefixes, *(prefix.resolve() for prefix in prefixes)}):
        if not any(_lies_in(prefix, path) for path in [*_TOP_FOLDERS, *paths]):
            paths.append(prefix)
    etc = _ETC if program == "tool_server" else _WORKER_ETC  # each mount slows a sandbox's start
    targets = [*map(str, paths), *(f"/etc/{name}" for name in _names_in_etc(etc))]
    return [Mount(Path(realpath(target)), target) for target in targets if exists(target)]


def _names_in_etc(patterns: Sequence[str]) -> Iterator[str]:
    """Yield each plain name, and the entries of /etc that match each pattern with a `*`."""
    listing: list[str] = []
    for pattern in patterns:
        if "*" in pattern:
            listing = listing or os.listdir("/etc")
            yield from matching(listing, pattern)
        else:
            yield pattern


def files(program: Program) -> dict[str, bytes]:
    """Return the contents of the sandbox's own files in /etc, by path."""
    names = _OWN_ETC if program == "tool_server" else _WORKER_OWN_ETC
    texts = {name: _OWN_ETC[name] for name in names} | {"gitconfig": gitconfig()}
    return {f"/etc/{name}": text.encode() for name, text in texts.items()}


@cache
def gitconfig() -> str:
    """Return the text of the sandbox's /etc/gitconfig."""
    return _GITCONFIG + lfs.git_settings(str(python()))


def own_folders() -> list[Path]:
    """Return the folders of the bot's source and of its virtual environment."""
    source = Path(bot.__file__).parent
    return [source, Path(sys.prefix)] if sys.prefix != sys.base_prefix else [source]


def existing_paths(hidden: Iterable[Path]) -> set[Path]:
    """Return the real paths of the hidden paths that exist, without any that lies inside another.

    `Path.exists` would raise for one in a folder that this user may not open.
    """
    paths = {path.resolve() for path in hidden if exists(path)}
    return {path for path in paths if paths.isdisjoint(path.parents)}


def exposed_paths(paths: Iterable[Path], shown: Sequence[Mount]) -> Iterator[Mount]:
    """Yield each place where one of the paths shows through a mount, outer ones first."""
    for path in sorted(paths):
        for mount in shown:
            if _lies_in(path, mount.source):
                yield Mount(path, str(mount.target / path.relative_to(mount.source)))


def main_programs(toolchains: Sequence[Path]) -> dict[str, bool]:
    """Return the programs that models reach for most, and whether a sandbox has each on PATH."""
    path = search_path(toolchains).split(":")
    visible = [mount.source for mount in mounts("tool_server", toolchains)]

    def is_installed(name: str) -> bool:
        found = (
            Path(file).resolve() for folder in path if (file := shutil.which(name, path=folder))
        )
        # A link in /usr/local/bin may lead to a home folder, which no sandbox sees.
        return any(file.is_relative_to(folder) for file in found for folder in visible)

    return {name: is_installed(name) for name in _MAIN_PROGRAMS}


def checked_toolchains(toolchains: Sequence[Path], hidden: Sequence[Path]) -> list[Path]:
    """Return the toolchains' absolute paths. Raise a `Problem` if one is unsafe to mount."""
    folders = [Path(normpath(expanduser(path))) for path in toolchains]  # noqa: PTH111
    for folder in folders:
        if fault := _toolchain_fault(folder, hidden):
            raise Problem(f"The toolchain {folder} in [sandbox] {fault}.")
    return folders


def _toolchain_fault(folder: Path, hidden: Sequence[Path]) -> str | None:
    """Return why a toolchain cannot be mounted, as the rest of a sentence, or None."""
    if not folder.is_absolute():
        return "is a relative path. Start it with / or ~"
    if not isdir(folder):  # noqa: PTH112 - Path's raises in a folder that is closed to this user
        return (
            "is not a folder that forkbot's user can reach. "
            "Install it there, or take it out of `toolchains`"
        )

    real = folder.resolve()
    narrow = "Name only the toolchain's own folder, or install it elsewhere, such as under /opt"
    for path in (folder, real):
        clashes = [own for own in _RESERVED_FOLDERS if _overlap(path, Path(own))]
        clashes += [own for own in _TEMPORARY_FOLDERS if Path(own).is_relative_to(path)]
        if clashes:
            return f"would clash with the sandbox's own {clashes[0]}. {narrow}"
    if secret := exposed_by(real, hidden):
        return f"would expose {secret} to the model. {narrow}"
    return None


def _lies_in(path: Path, folder: Path) -> bool:
    """Return what `is_relative_to` does for absolute paths, in a tenth of the time."""
    return path.parts[: len(folder.parts)] == folder.parts


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
