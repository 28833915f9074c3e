"""Which files of a commit decide what `setup` installs. They are read from the mirror."""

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
_RUNNERS = {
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
_MOST_READ = 50

_Read = Callable[[str], Awaitable[bytes | None]]


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE)


_ALL = " ".join(_PATTERNS.values()).split()
_BY_NAME = _any_of([pattern for pattern in _ALL if "/" not in pattern])
_BY_FOLDER = _any_of([f"*/{pattern}" for pattern in _ALL if "/" in pattern])


async def fingerprint(mirror: Mirror, commit: str, command: str) -> str:
    """The same for two commits on which the command should install the same."""
    files, read = await mirror.tracked(commit), partial(mirror.read, commit)
    manifests = await anyio.to_thread.run_sync(lambda: set(filter(_is_manifest, files)))
    inputs = manifests | await _included(manifests, files, read)
    inputs |= await _scripts(command, files, read)
    return hashlib.sha256(ascii(sorted(inputs)).encode()).hexdigest()


def _is_manifest(file: Tracked) -> bool:
    """A submodule counts as a whole, whatever manifests it holds."""
    known = _BY_NAME.match(posixpath.basename(file.path)) or _BY_FOLDER.match(f"/{file.path}")
    return bool(known) or file.is_submodule


async def _included(manifests: set[Tracked], files: list[Tracked], read: _Read) -> set[Tracked]:
    """What pip's requirements files pull in with `-r` and `-c`, under any name."""
    by_path = {file.path: file for file in files}

    def included_by(path: str, text: str) -> set[Tracked]:
        folder, names = posixpath.dirname(path), _INCLUSION.findall(text)
        paths = (posixpath.normpath(posixpath.join(folder, name)) for name in names)
        return {by_path[each] for each in paths if each in by_path}

    requirements = {file for file in manifests if _REQUIREMENTS.search(file.path)}
    return await _reached(requirements, included_by, read)


async def _scripts(command: str, files: list[Tracked], read: _Read) -> set[Tracked]:
    """Every file that the command names, and the scripts that those name in turn."""
    by_name = defaultdict(list)
    for file in files:
        by_name[posixpath.basename(file.path)].append(file)

    def named_in(text: str) -> set[Tracked]:
        """In any folder, because a script may change into one or put a variable before a name."""
        words = {posixpath.basename(word) for word in re.findall(r"[\w.+@/-]+", text)}
        names = words.union(*(_RUNNERS.get(word, ()) for word in words))
        return {file for name in names for file in by_name.get(name, ())}

    def called_by(path: str, text: str) -> set[Tracked]:
        """Only scripts, or a Makefile would make an input of every source file that it names."""
        return set(filter(_is_script, named_in(text)))

    return await _reached(named_in(command), called_by, read)


async def _reached(
    first: set[Tracked], leads_to: Callable[[str, str], set[Tracked]], read: _Read
) -> set[Tracked]:
    """Breadth first. `leads_to` gets the path and the text of each file."""
    found, unread = set(first), sorted(first)
    for _ in range(_MOST_READ):
        if not unread:
            break
        path = unread.pop(0).path
        further = leads_to(path, os.fsdecode(await read(path) or b"")) - found
        found |= further
        unread += sorted(further)
    return found


def _is_script(file: Tracked) -> bool:
    name = posixpath.basename(file.path)
    is_recipe = any(name in names for names in _RUNNERS.values())
    return is_recipe or file.is_executable or name.endswith(_SCRIPT_ENDINGS)
