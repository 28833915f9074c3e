"""Suggests a repository's `setup` and `check` from its committed manifests and lock files.

The commands are made of this module's own text. A file only chooses among them, and may add a name
or a version that a strict pattern has matched. Each check tests the clone's source, never an
installed copy of it, or a run without the change would still have the change.
"""

import json
import re
import shlex
import tomllib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from bot.coding.changed_tests import matcher
from bot.workspace.api import Found, Listing

Look = Callable[[Sequence[str]], Awaitable[list[Found]]]
"""Returns what is at each of some paths, which are relative to the repository's root."""

_PROJECT_FOLDERS = ("backend", "server", "api", "app", "frontend", "client", "web")
"""Where to look for projects if the root has none with a check."""
_SAMPLED_FILES = 5


@dataclass(frozen=True)
class Suggestion:
    """The commands that a repository's files suggest. None means that they suggest nothing."""

    setup: str | None = None
    check: str | None = None
    sources: tuple[str, ...] = ()
    """The files that the commands were read from."""
    broken: str | None = None
    """A manifest that cannot be parsed, for which nothing is suggested."""


class _BrokenManifest(Exception):
    """Its argument is the manifest's path."""


async def suggest_commands(look: Look) -> Suggestion:
    """Return the commands that a commit's files suggest."""
    try:
        root = await _read_folder(look, "")
        projects = _projects_in(root)
        if not _tested(projects):
            for name in root.having(f"{name}/" for name in _PROJECT_FOLDERS):
                projects += _projects_in(await _read_folder(look, name))
    except _BrokenManifest as error:
        return Suggestion(broken=str(error))
    # Beside a project with tests, one without them is usually tooling or the documentation.
    projects = _tested(projects) or [*projects, *_make(root)]
    return Suggestion(
        setup=_chain(project.setup for project in projects),
        check=_chain(project.check for project in projects),
        sources=tuple(source for project in projects for source in project.sources),
    )


def _tested(projects: list[Suggestion]) -> list[Suggestion]:
    return [project for project in projects if project.check]


def _chain(commands: Iterable[str | None]) -> str | None:
    return " && ".join(filter(None, commands)) or None


# Reading


@dataclass(frozen=True)
class _Folder:
    """What was read of one folder of the repository."""

    path: str
    """Empty for the root, and otherwise with a slash at its end."""
    names: list[str] = field(default_factory=list)
    """Its entries and those of the subfolders that were read. A folder's name ends in a slash."""
    texts: dict[str, str] = field(default_factory=dict)

    def having(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.names or name in self.texts]

    def first(self, *names: str) -> str | None:
        return next(iter(self.having(names)), None)

    def text(self, *names: str) -> str:
        return "\n".join(self.texts.get(name, "") for name in names)

    def parsed(self, name: str) -> dict[str, Any]:
        """Return the top table of a JSON or TOML file."""
        try:
            return _table((json if name.endswith(".json") else tomllib).loads(self.text(name)))
        except (ValueError, RecursionError):
            raise _BrokenManifest(self.path + name) from None

    def ignores(self, path: str) -> bool:
        try:
            return matcher(self.text(".gitignore").splitlines())(path)
        except ValueError:  # git skips a pattern that pathspec refuses
            return False

    def suggestion(
        self, setup: Iterable[str], check: str | None, sources: Iterable[str], writes: str = ""
    ) -> Suggestion:
        """Return commands that run here. Git is told to ignore the patterns in `writes`."""
        steps = [*setup]
        if exposed := [each for each in writes.split() if not self.ignores(each)]:
            exclude = "../.git/info/exclude" if self.path else ".git/info/exclude"
            steps.append(f"printf '%s\\n' {shlex.join(exposed)} >> {exclude}")
        paths = tuple(self.path + name for name in self.having(sources))
        return Suggestion(self._inside(_chain(steps)), self._inside(check), paths)

    def _inside(self, command: str | None) -> str | None:
        return f"(cd {self.path[:-1]} && {command})" if command and self.path else command


async def _read_folder(look: Look, path: str) -> _Folder:
    folder = _Folder(path)

    async def read(names: Sequence[str]) -> None:
        for name, found in zip(names, await look([path + name for name in names]), strict=True):
            if isinstance(found, Listing):
                folder.names.extend(f"{name}/{entry}".lstrip("/") for entry in found.names)
            elif isinstance(found, bytes):
                folder.texts[name] = found.decode("utf-8-sig", "replace")

    await read(["", *_PYTHON_TEST_FOLDERS, *_PYTHON_FILES, *_OTHER_FILES])
    await read(_python_tests(folder)[:_SAMPLED_FILES])
    return folder


def _projects_in(folder: _Folder) -> list[Suggestion]:
    readers = _python, _node, _go, _rust, _jvm, _ruby
    return [project for reader in readers if (project := reader(folder))]


def _table(data: object, *keys: str) -> dict[str, Any]:
    """Return the table under these keys of parsed JSON or TOML, or an empty one."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


# Python

_PYTHON = ".venv/bin/python"
_PIP_INSTALL = f"{_PYTHON} -m pip install --no-cache-dir"
_PYTHON_LOCKS = {
    "uv.lock": ("uv", "uv sync --frozen --no-cache"),
    "poetry.lock": ("poetry", "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"),
    "pdm.lock": ("pdm", "pdm sync"),
    "Pipfile.lock": ("pipenv", "PIPENV_VENV_IN_PROJECT=1 pipenv sync --dev"),
}
_TEST_GROUPS, _DEV_GROUPS = ("test", "tests", "testing"), ("dev", "develop", "development")
_GROUP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}")
_MAIN_REQUIREMENTS = ("requirements.txt", "requirements/base.txt")
_REQUIREMENTS_FORMS = (
    *("requirements-{}.txt", "requirements_{}.txt", "requirements/{}.txt"),
    *("{}-requirements.txt", "{}_requirements.txt", "{}/requirements.txt"),
)
_TEST_REQUIREMENTS, _DEV_REQUIREMENTS = (
    [form.format(name) for name in names for form in _REQUIREMENTS_FORMS]
    for names in (_TEST_GROUPS, _DEV_GROUPS)
)
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile")
_PYTHON_FILES = (
    *(*_PYTHON_MANIFESTS, "tox.ini", "noxfile.py"),
    *(*_MAIN_REQUIREMENTS, *_TEST_REQUIREMENTS, *_DEV_REQUIREMENTS),
)
_PYTHON_TEST_FOLDERS = ("tests", "test", "testing")


def _python(folder: _Folder) -> Suggestion | None:
    pyproject = folder.parsed("pyproject.toml")
    lock = folder.first(*_PYTHON_LOCKS)
    if not lock and _table(pyproject, "tool", "poetry"):
        lock = "poetry.lock"  # which Poetry writes when it installs
    requirements = folder.having(_MAIN_REQUIREMENTS)[:1]
    requirements += folder.having([*_TEST_REQUIREMENTS, *_DEV_REQUIREMENTS])[:1]
    # A pyproject.toml that only configures a linter makes no Python project.
    tables = {*pyproject, *_table(pyproject, "tool")}
    has_tables = tables & {"project", "build-system", "dependency-groups", "pytest"}
    if not (lock or requirements or has_tables or folder.first("setup.py", "pytest.ini")):
        return None
    runner = _python_runner(folder)
    if lock:
        setup = _install_locked(folder, pyproject, lock, runner)
    else:
        setup = _install_with_pip(folder, pyproject, requirements, runner)
    writes = ".venv/ __pycache__/"
    if _is_package(folder, pyproject) and _uses_setuptools(pyproject):
        writes += " *.egg-info/"
    if lock == "pdm.lock":
        writes += " .pdm-python .pdm-build/"
    if lock and not folder.first(lock):
        writes += f" {lock}"
    sources = [*_PYTHON_MANIFESTS, *([lock] if lock else requirements)]
    return folder.suggestion(setup, runner and f"{_PYTHON} {runner}", sources, writes)


def _python_tests(folder: _Folder) -> list[str]:
    return [name for name in folder.names if re.fullmatch(r"(\w+/)?test\w*\.py", name)]


def _python_runner(folder: _Folder) -> str | None:
    """Return the arguments with which Python runs the tests, if there is a sign of any."""
    tests = _python_tests(folder)
    settings = folder.first("pytest.ini", "pytest.toml", "conftest.py", "tests/conftest.py")
    if settings or "pytest" in folder.text(*_PYTHON_FILES, *tests):
        return "-m pytest"
    if folder.first("manage.py"):
        return "manage.py test"
    # Before Python 3.12, unittest passes when it finds no test, so it needs a test that is its own.
    case = next((name for name in tests if "TestCase" in folder.text(name)), None)
    if case is None:
        return "-m pytest" if tests else None
    parent = case.rpartition("/")[0]
    is_found_from_root = not parent or folder.first(f"{parent}/__init__.py")
    return "-m unittest" if is_found_from_root else f"-m unittest discover -s {parent}"


def _install_locked(
    folder: _Folder, pyproject: dict[str, Any], lock: str, runner: str | None
) -> list[str]:
    """Return the steps that install a lock file's tool, if the machine lacks it, and run it."""
    tool, sync = _PYTHON_LOCKS[lock]
    groups, extras = _table(pyproject, "dependency-groups"), _extras(folder, pyproject)
    if tool == "uv":
        sync += " --all-packages" if "workspace" in _table(pyproject, "tool", "uv") else ""
        sync += _options("--group", _for_tests(groups)) + _options("--extra", _for_tests(extras))
    elif tool == "poetry":
        groups = groups | _table(pyproject, "tool", "poetry", "group")
        extras = extras | _table(pyproject, "tool", "poetry", "extras")
        sync += "" if "build-system" in pyproject else " --no-root"
        sync += _options("--with", _for_tests(groups)) + _options("--extras", _for_tests(extras))
    # PDM can fail with its dependencies' newest releases, and this extra pins them.
    published_as = "'pdm[locked]'" if tool == "pdm" else tool
    get_tool = (
        f"python3 -m venv ~/.{tool} && ~/.{tool}/bin/pip install --no-cache-dir {published_as} && "
        f"install -D ~/.{tool}/bin/{tool} ~/.local/bin/{tool}"
    )
    steps = [f"(command -v {tool} || ({get_tool}))", sync]
    if tool == "pipenv" and _is_package(folder, pyproject):
        steps.append(f"{_PIP_INSTALL} -e .")
    is_declared = re.search(r"(?m)[\"']pytest\b|^pytest\b", folder.text(*_PYTHON_MANIFESTS))
    if runner == "-m pytest" and not is_declared:
        steps += [f"{_PYTHON} -m ensurepip", f"{_PIP_INSTALL} pytest"]
    return steps


def _install_with_pip(
    folder: _Folder, pyproject: dict[str, Any], requirements: list[str], runner: str | None
) -> list[str]:
    steps = ["python3 -m venv .venv"]
    groups = _options("--group", _for_tests(_table(pyproject, "dependency-groups")))
    if groups:
        steps.append(f"{_PIP_INSTALL} 'pip>=25.1'")  # the first that knows dependency groups
    pytest = " pytest" if runner == "-m pytest" else ""
    if wanted := _options("-r", requirements) + groups + pytest:
        steps.append(_PIP_INSTALL + wanted)
    if _is_package(folder, pyproject):
        # This comes last, since a requirement may have brought a copy of the project.
        extras = ",".join(_for_tests(_extras(folder, pyproject)))
        steps.append(f"{_PIP_INSTALL} -e {shlex.quote(f'.[{extras}]' if extras else '.')}")
    return steps


def _is_package(folder: _Folder, pyproject: dict[str, Any]) -> bool:
    return bool(pyproject.keys() & {"build-system", "project"} or folder.first("setup.py"))


def _uses_setuptools(pyproject: dict[str, Any]) -> bool:
    return "setuptools" in str(_table(pyproject, "build-system").get("build-backend", "setuptools"))


def _extras(folder: _Folder, pyproject: dict[str, Any]) -> dict[str, Any]:
    """Return the project's extras. Of those that setuptools is given, only the usual names."""
    listed = folder.text("setup.py", "setup.cfg").partition("extras_require")[2]
    usual = re.findall(r"(?m)(?:^|[\s\"'(])(\w+)[\"']?\s*[:=]", listed)
    return _table(pyproject, "project", "optional-dependencies") or dict.fromkeys(usual)


def _for_tests(groups: dict[str, Any]) -> list[str]:
    """Return the names of the groups or extras that tests need."""
    with_pytest = [
        name
        for name, members in groups.items()
        if _GROUP_NAME.fullmatch(name) and "pytest" in str(members)
    ]
    for names in _TEST_GROUPS, _DEV_GROUPS:
        if usual := [name for name in names if name in groups]:
            if not with_pytest or set(usual) & set(with_pytest):
                return usual
            return [*usual, min(with_pytest, key=lambda name: name not in _DEV_GROUPS)]
    return with_pytest[:1]


def _options(option: str, values: Iterable[str]) -> str:
    return "".join(f" {option} {value}" for value in values)


# Node

_NODE_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_NODE_INSTALLS = {  # with a lock file, and without one
    "npm": ("npm ci", "npm install --no-package-lock"),
    "pnpm": ("pnpm install --frozen-lockfile", "pnpm install --no-lockfile"),
    "yarn": ("yarn install --frozen-lockfile", "yarn install --no-lockfile"),
    "@yarnpkg/cli-dist": ("yarn install --immutable", "yarn install"),
    "bun": ("bun install --frozen-lockfile", "bun install --no-save"),
}
_VERSIONS_BY_LOCK = {  # the major version that wrote a lock file; the first match counts
    "pnpm": {r"lockfileVersion: '?5": "7", r"lockfileVersion: '?6": "8", "": "10"},
    "yarn": {r"__metadata:\s+version: [4-6]\b": "3", "__metadata:": "4", "": "1"},
    "bun": {"": "1"},
}
_PACKAGE_MANAGER = re.compile(r"(npm|pnpm|yarn|bun)@([0-9]{1,3}(?:\.[0-9]{1,3}){2})(?:\+.*)?")
_TEST_SCRIPTS = ("test", "test:ci", "test:run", "test:unit")
_TESTS_NOTHING = re.compile(r"""(?:\s|&&|;|true\b|exit \d+|echo\b[^&;|]*+)*+""")
_WATCHES = re.compile(
    r"(?:\s--|[\s:])watch(?:All)?(?![\w./-]|[= ]false)|\bnodemon\b|\bmocha\b[^&;|]{0,200} -w\b"
    r"|\bng test\b(?!.{0,200}(?:--no-watch|--watch[= ]false))"
)


def _node(folder: _Folder) -> Suggestion | None:
    if "package.json" not in folder.texts:
        return None
    package = folder.parsed("package.json")
    pinned = _PACKAGE_MANAGER.fullmatch(str(package.get("packageManager")))
    locks = folder.having(_NODE_LOCKS)
    tool = pinned[1] if pinned else _NODE_LOCKS[locks[0]] if locks else "npm"
    locks = [lock for lock in locks if _NODE_LOCKS[lock] == tool]
    published_as, setup, writes = tool, [], "node_modules/"
    if tool != "npm":
        by_lock, text = _VERSIONS_BY_LOCK[tool], folder.text(*locks)
        version = pinned[2] if pinned else next(by_lock[x] for x in by_lock if re.search(x, text))
        if tool == "yarn" and version.partition(".")[0] != "1":
            published_as = "@yarnpkg/cli-dist"
            writes += " .yarn/ .pnp.*" if locks else " .yarn/ .pnp.* yarn.lock"
        setup.append(f"npm install --global --prefix ~/.local {published_as}@{version}")
    setup.append(_NODE_INSTALLS[published_as][0 if locks else 1])
    check = _node_check(folder, package, tool)
    return folder.suggestion(setup, check, ["package.json", *locks], writes)


def _node_check(folder: _Folder, package: dict[str, Any], tool: str) -> str | None:
    """Return the command for the first script that runs tests and then ends."""
    scripts = _table(package, "scripts")
    for name in _TEST_SCRIPTS:
        script = scripts.get(name)
        if isinstance(script, str) and not (
            _TESTS_NOTHING.fullmatch(script) or _WATCHES.search(script)
        ):
            # `CI` keeps Vitest and react-scripts from watching.
            check = f"CI=true {tool} run {name}"
            # Tests that import the package get what was last built, which may be older source.
            entry_points = json.dumps([package.get("main"), package.get("exports")])
            paths = re.findall(r'"(?:\./)?([\w./-]{1,100})"', entry_points)
            is_built = any(map(folder.ignores, paths[:_SAMPLED_FILES]))
            builds = "build" in f"{scripts.get(f'pre{name}')} {script}"
            needs_build = is_built and "build" in scripts and not builds
            return f"{tool} run build && {check}" if needs_build else check
    return None


# Other languages

_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_OTHER_FILES = (
    *(".gitignore", "package.json", "pnpm-lock.yaml", "yarn.lock", "Cargo.toml"),
    *_MAKEFILES,
)


def _go(folder: _Folder) -> Suggestion | None:
    if not folder.first("go.mod"):
        return None
    return folder.suggestion(["go mod download"], "go test ./...", ["go.mod"])


def _rust(folder: _Folder) -> Suggestion | None:
    if "Cargo.toml" not in folder.texts:
        return None
    is_workspace = "workspace" in folder.parsed("Cargo.toml")
    check = "cargo test --workspace" if is_workspace else "cargo test"
    writes = "target/" if folder.first("Cargo.lock") else "target/ Cargo.lock"
    return folder.suggestion(["cargo fetch"], check, ["Cargo.toml", "Cargo.lock"], writes)


def _jvm(folder: _Folder) -> Suggestion | None:
    """Maven and Gradle download some things only to run tests, so `setup` runs them, red or not."""
    if folder.first("pom.xml"):
        check = f"{'./mvnw' if folder.first('mvnw') else 'mvn'} -B test"
        setup = f"{check} -Dmaven.test.failure.ignore"
        return folder.suggestion([setup], check, ["pom.xml"], "target/")
    if folder.first(*_GRADLE_FILES):
        gradle = f"{'./gradlew' if folder.first('gradlew') else 'gradle'} --no-daemon"
        setup = f"({gradle} test || {gradle} testClasses)"
        return folder.suggestion([setup], f"{gradle} test", _GRADLE_FILES, ".gradle/ build/")
    return None


def _ruby(folder: _Folder) -> Suggestion | None:
    if not folder.first("Gemfile"):
        return None
    check = None
    if folder.first(".rspec", "spec/"):
        check = "bundle exec rspec"
    elif folder.first("Rakefile") and folder.first("test/"):
        check = "bundle exec rake test"
    writes = "" if folder.first("Gemfile.lock") else "Gemfile.lock"
    return folder.suggestion(["bundle install"], check, ["Gemfile", "Gemfile.lock"], writes)


def _make(folder: _Folder) -> list[Suggestion]:
    """Return the suggestion of a Makefile's `test` or `check` target, if it has either."""
    for makefile in folder.having(_MAKEFILES)[:1]:
        rules = re.findall(r"(?m)^([\w. -]+)::?(?![:=])", folder.text(makefile))
        for target in "test", "check":
            if target in " ".join(rules).split():
                return [folder.suggestion([], f"make {target}", [makefile])]
    return []
