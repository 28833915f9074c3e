"""Fingerprints the files of a commit that decide what the `setup` command installs."""

import fnmatch
import hashlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

import anyio.to_thread

from bot.workspace.git.mirror import Mirror
from bot.workspace.git.refs import Tracked

_PATTERNS = {
    "any": "*.lock *.lockb *.lockfile *.locked *-lock.* *.lock.* .gitmodules",
    "toolchains": ".tool-versions .*-version .nvmrc .sdkmanrc *mise.toml rust-toolchain* "
    "global.json flake.nix shell.nix default.nix devbox.json Brewfile",
    "Python": "pyproject.toml setup.py setup.cfg Pipfile *requirements*.txt *requirements*.in "
    "*constraints*.txt requirements/* pylock*.toml uv.toml poetry.toml pdm.toml hatch.toml "
    "pixi.toml tox.ini environment*.yml environment*.yaml .pre-commit-config.yaml",
    "JavaScript": "package.json npm-shrinkwrap.json pnpm-workspace.yaml .pnpmfile.cjs .npmrc "
    ".yarnrc* bunfig.toml deno.json deno.jsonc patches/*.patch",
    "Rust and Go": "Cargo.toml .cargo/config* go.mod go.sum go.work go.work.sum",
    "Ruby and PHP": "Gemfile gems.rb *.gemspec composer.json",
    "JVM": "pom.xml *.gradle *.gradle.kts gradle.properties *.versions.toml *-wrapper.properties "
    "*.sbt project/build.properties deps.edn project.clj",
    ".NET": "*.csproj *.fsproj *.vbproj *.sln *.slnx Directory.*.props packages.config "
    "nuget.config dotnet-tools.json paket.dependencies",
    "C and C++": "conanfile.* vcpkg*.json CMakeLists.txt meson.build *.wrap MODULE.bazel "
    "WORKSPACE.bazel .bazelversion",
    "others": "mix.exs rebar.config gleam.toml pubspec.yaml Package.swift Package.resolved "
    "Podfile *.cabal cabal.project* stack.yaml package.yaml *.opam dune-project Project.toml "
    "Manifest.toml DESCRIPTION cpanfile* *.rockspec build.zig.zon",
}
_TASK_RUNNERS = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile",),
    "nox": ("noxfile.py",),
    "invoke": ("tasks.py",),
}
_SCRIPT_ENDINGS = (".sh", ".bash", ".mk", ".just")
_REQUIREMENTS = re.compile(r"(requirements|constraints).*\.(txt|in)$")
_INCLUSION = re.compile(r"(?:--requirement|--constraint|-[rc])[ \t=]*(\S+)")
_MAX_FILES_READ = 50

_ReadFile = Callable[[str], Awaitable[bytes | None]]

_GLOBS = " ".join(_PATTERNS.values()).split()
_BY_NAME = re.compile("|".join(fnmatch.translate(p) for p in _GLOBS if "/" not in p), re.I)
_BY_FOLDER = re.compile("|".join(fnmatch.translate(f"*/{p}") for p in _GLOBS if "/" in p), re.I)


async def fingerprint(mirror: Mirror, commit: str, command: str) -> str:
    """Return a digest that is equal for two commits on which the command installs the same."""
    compute = partial(_compute_fingerprint, mirror, commit, command)
    return await mirror.fingerprints.get((commit, command), compute)


async def _compute_fingerprint(mirror: Mirror, commit: str, command: str) -> str:
    files, read = await mirror.tracked(commit), partial(mirror.read, commit)
    manifests = await anyio.to_thread.run_sync(lambda: set(filter(_is_manifest, files)))
    inputs = manifests | await _included_requirements(manifests, files, read)
    inputs |= await _command_inputs(command, files, read)
    return hashlib.sha256(ascii(sorted(inputs)).encode()).hexdigest()


def _is_manifest(file: Tracked) -> bool:
    """Return whether a file is a manifest. A submodule counts as one, whatever it holds."""
    known = _BY_NAME.match(posixpath.basename(file.path)) or _BY_FOLDER.match(f"/{file.path}")
    return bool(known) or file.is_submodule


async def _included_requirements(
    manifests: set[Tracked], files: list[Tracked], read: _ReadFile
) -> set[Tracked]:
    """Return the files, of any name, that pip's requirements files include with `-r` or `-c`."""
    by_path = {file.path: file for file in files}

    def included_by(path: str, text: str) -> set[Tracked]:
        folder, names = posixpath.dirname(path), _INCLUSION.findall(text)
        paths = (posixpath.normpath(posixpath.join(folder, name)) for name in names)
        return {by_path[each] for each in paths if each in by_path}

    requirements = {file for file in manifests if _REQUIREMENTS.search(file.path)}
    return await _reachable(requirements, included_by, read)


async def _command_inputs(command: str, files: list[Tracked], read: _ReadFile) -> set[Tracked]:
    """Return every file that the command names, and the scripts that those name in turn."""
    by_name = defaultdict(list)
    for file in files:
        by_name[posixpath.basename(file.path)].append(file)

    def named_in(text: str) -> set[Tracked]:
        """Match names in any folder, since a script may `cd` or put a variable before a name."""
        words = {posixpath.basename(word) for word in re.findall(r"[\w.+@/-]+", text)}
        names = words.union(*(_TASK_RUNNERS.get(word, ()) for word in words))
        return {file for name in names for file in by_name.get(name, ())}

    def called_by(path: str, text: str) -> set[Tracked]:
        """Follow only scripts, or every source file that a Makefile names would be an input."""
        return set(filter(_is_script, named_in(text)))

    return await _reachable(named_in(command), called_by, read)


async def _reachable(
    first: set[Tracked], leads_to: Callable[[str, str], set[Tracked]], read: _ReadFile
) -> set[Tracked]:
    """Return `first` and the files that it leads to, searching breadth first.

    `leads_to` is given the path and the text of each file.
    """
    found, unread = set(first), sorted(first)
    for _ in range(_MAX_FILES_READ):
        if not unread:
            break
        path = unread.pop(0).path
        further = leads_to(path, os.fsdecode(await read(path) or b"")) - found
        found |= further
        unread += sorted(further)
    return found


def _is_script(file: Tracked) -> bool:
    name = posixpath.basename(file.path)
    is_recipe = any(name in names for names in _TASK_RUNNERS.values())
    return is_recipe or file.is_executable or name.endswith(_SCRIPT_ENDINGS)
