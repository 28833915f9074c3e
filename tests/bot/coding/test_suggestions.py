"""The commands that a repository's files suggest, read from a real commit."""

import json
import subprocess
from functools import partial

import pytest

from bot.coding.suggestions import Suggestion, suggest_commands
from bot.workspace.git.commit_files import in_commit
from tests.scenarios.installed import git

IGNORED = {
    ".gitignore": ".venv\n__pycache__\n*.egg-info\n.pdm-*\nnode_modules\n.yarn\n.pnp.*\n/dist\n"
}
PROJECT = '[project]\nname = "shop"\n'
PYTEST = ".venv/bin/python -m pytest"
CASE = "import unittest\nclass Total(unittest.TestCase): ...\n"


def package(test="mocha", **fields):
    return {"package.json": json.dumps({"scripts": {"test": test}, **fields}, indent=2)}


@pytest.fixture
def suggest(tmp_path):
    async def commit_and_suggest(files):
        for name, content in (IGNORED | files).items():
            (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        git(tmp_path, "init", "-q")
        git(tmp_path, "add", ".")
        git(tmp_path, "commit", "-qm", "Start")
        return await suggest_commands(partial(in_commit, tmp_path / ".git", "HEAD"))

    return commit_and_suggest


def steps(suggestion):
    """Return the steps of `setup`, with pip's long prefix shortened."""
    return suggestion.setup.replace(".venv/bin/python -m pip install --no-cache-dir", "pip").split(
        " && "
    )


@pytest.mark.parametrize(
    ("files", "installs"),
    [
        (
            {"pyproject.toml": f'{PROJECT}[dependency-groups]\ndev = ["ruff"]\ntests = ["pytest"]'},
            ["pip 'pip>=25.1'", "pip --group tests pytest", "pip -e ."],
        ),
        (
            {"pyproject.toml": f'{PROJECT}optional-dependencies = {{a = [], dev = ["pytest"]}}'},
            ["pip pytest", "pip -e '.[dev]'"],
        ),
        (
            {"setup.py": "setup(extras_require={'testing': ['pytest']})"},
            ["pip pytest", "pip -e '.[testing]'"],
        ),
        (
            {"setup.py": "", "requirements/dev.txt": "tox", "requirements/tests.txt": ".\npytest"},
            ["pip -r requirements/tests.txt pytest", "pip -e ."],
        ),
        (
            {"requirements.txt": "flask", "requirements-dev.txt": "", "tests/test_a.py": ""},
            ["pip -r requirements.txt -r requirements-dev.txt pytest"],
        ),
    ],
)
async def test_pip_installs_what_tests_need_and_last_the_project_as_editable(
    suggest, files, installs
):
    suggestion = await suggest(files)
    assert (steps(suggestion), suggestion.check) == (["python3 -m venv .venv", *installs], PYTEST)


@pytest.mark.parametrize(
    ("files", "tool", "ending"),
    [
        (
            {"uv.lock": "", "pyproject.toml": '[dependency-groups]\ndocs = []\nqa = ["pytest"]'},
            "uv",
            ["uv sync --frozen --no-cache --group qa"],
        ),
        (
            {"uv.lock": "", "pyproject.toml": "[tool.uv.workspace]", "conftest.py": ""},
            "uv",
            [
                "uv sync --frozen --no-cache --all-packages",
                *(".venv/bin/python -m ensurepip", "pip pytest"),
            ],
        ),
        (
            {
                "poetry.lock": "",
                "pyproject.toml": '[tool.poetry.group.test.dependencies]\npytest = "*"',
            },
            "poetry",
            ["POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-root --with test"],
        ),
        ({"pdm.lock": "", "pyproject.toml": 'dev = ["pytest"]'}, "pdm", ["pdm sync"]),
        (
            {"Pipfile.lock": "", "Pipfile": '[dev-packages]\npytest = "*"', "setup.py": ""},
            "pipenv",
            ["PIPENV_VENV_IN_PROJECT=1 pipenv sync --dev", "pip -e ."],
        ),
    ],
)
async def test_a_lock_file_brings_its_tool(suggest, files, tool, ending):
    suggestion = await suggest(files)
    assert suggestion.setup.startswith(f"(command -v {tool} || (python3 -m venv ~/.{tool} ")
    assert (steps(suggestion)[3:], suggestion.check) == (ending, PYTEST)


@pytest.mark.parametrize(
    ("files", "runner"),
    [
        ({"test_a.py": CASE}, "-m unittest"),
        ({"tests/test_a.py": CASE, "tests/__init__.py": ""}, "-m unittest"),
        ({"tests/test_a.py": CASE}, "-m unittest discover -s tests"),
        ({"tests/test_a.py": f"import pytest\n{CASE}"}, "-m pytest"),
        ({"tests/test_a.py": "def test_total(): ..."}, "-m pytest"),
        ({"manage.py": ""}, "manage.py test"),
        ({}, None),
    ],
)
async def test_the_runner_is_one_that_finds_the_tests(suggest, files, runner):
    suggestion = await suggest({"requirements.txt": "", **files})
    assert suggestion.check == (runner and f".venv/bin/python {runner}")


@pytest.mark.parametrize(
    ("files", "tool", "install"),
    [
        ({}, None, "npm install --no-package-lock"),
        ({"package-lock.json": ""}, None, "npm ci"),
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8", "pnpm install --frozen-lockfile"),
        ({"yarn.lock": "# yarn lockfile v1"}, "yarn@1", "yarn install --frozen-lockfile"),
        (
            {"yarn.lock": "__metadata:\r\n  version: 6\r\n"},
            "@yarnpkg/cli-dist@3",
            "yarn install --immutable",
        ),
        ({"bun.lockb": b"\xff\0"}, "bun@1", "bun install --frozen-lockfile"),
        (
            {"package-lock.json": "", **package(packageManager="pnpm@9.1.0+sha512.ab")},
            "pnpm@9.1.0",
            "pnpm install --no-lockfile",
        ),
    ],
)
async def test_node_uses_the_projects_package_manager(suggest, files, tool, install):
    suggestion = await suggest(package() | files)
    get_tool = [f"npm install --global --prefix ~/.local {tool}"] if tool else []
    assert steps(suggestion) == [*get_tool, install]
    assert suggestion.check == f"CI=true {install.split()[0]} run test"


@pytest.mark.parametrize(
    ("scripts", "chosen"),
    [
        ({"test": 'echo "Error: no test specified" && exit 1'}, None),
        ({"test": "exit 0"}, None),
        ({"test": ["jest"]}, None),
        ({"test": "jest --watchAll"}, None),
        ({"test": "mocha -w"}, None),
        ({"test": "ng test"}, None),
        ({"test": "npm run unit:watch"}, None),
        ({"test": "vitest watch", "test:ci": "vitest run"}, "test:ci"),
        ({"test": "echo Testing && jest --watchAll=false --no-watchman"}, "test"),
        ({"test": "mocha test/watch.js"}, "test"),
    ],
)
async def test_a_script_is_a_check_only_if_it_tests_and_ends(suggest, scripts, chosen):
    suggestion = await suggest(package(scripts=scripts))
    assert suggestion.check == (chosen and f"CI=true npm run {chosen}")


@pytest.mark.parametrize(
    ("fields", "builds"),
    [
        ({"main": "dist/index.js"}, True),
        ({"exports": {".": {"import": "./dist/index.js"}}}, True),
        ({"main": "index.js"}, False),
    ],
)
async def test_a_package_that_is_imported_from_its_build_is_built_first(suggest, fields, builds):
    suggestion = await suggest(package(scripts={"test": "ava", "build": "tsc"}, **fields))
    assert suggestion.check == "npm run build && " * builds + "CI=true npm run test"


@pytest.mark.parametrize(
    ("files", "check"),
    [
        ({"go.mod": "", "Makefile": "test:"}, "go test ./..."),
        ({"Cargo.toml": "[workspace]"}, "cargo test --workspace"),
        ({"pom.xml": "", "mvnw": "", "build.gradle": ""}, "./mvnw -B test"),
        ({"build.gradle.kts": ""}, "gradle --no-daemon test"),
        ({"Gemfile": "", "spec/a_spec.rb": ""}, "bundle exec rspec"),
        ({"Gemfile": "", "Rakefile": "", "test/a_test.rb": ""}, "bundle exec rake test"),
        ({"Makefile": ".PHONY: test\ntest := 1\nall check: a.o\n"}, "make check"),
        ({"README.md": "", "Makefile": "all:"}, None),
        ({"go.mod": "", **package()}, "CI=true npm run test && go test ./..."),
    ],
)
async def test_other_languages(suggest, files, check):
    assert (await suggest(files)).check == check


async def test_tooling_beside_a_tested_project_is_left_out(suggest):
    tooling = {"pyproject.toml": "[tool.ruff]", "Gemfile": "", **package(scripts={})}
    expected = Suggestion("go mod download", "go test ./...", ("go.mod",))
    assert await suggest({"go.mod": "", **tooling}) == expected


async def test_projects_in_the_usual_folders_count_if_the_root_has_none(suggest):
    suggestion = await suggest(
        {"backend/go.mod": "", "web/package.json": package()["package.json"]}
    )
    assert suggestion.check == "(cd backend && go test ./...) && (cd web && CI=true npm run test)"
    assert suggestion.sources == ("backend/go.mod", "web/package.json")


async def test_git_is_told_to_ignore_what_setup_writes(suggest, tmp_path):
    suggestion = await suggest({".gitignore": "", "Cargo.toml": ""})
    writes = "cargo() { mkdir target; touch target/a Cargo.lock; }"
    subprocess.run(["bash", "-c", f"{writes}; {suggestion.setup}"], cwd=tmp_path, check=True)
    assert (tmp_path / "Cargo.lock").exists() and git(tmp_path, "status", "--short") == ""


async def test_a_manifests_own_text_stays_out_of_the_commands(suggest):
    groups = '[dependency-groups]\n"a; odd" = ["pytest"]\n"--odd" = ["pytest"]\n'
    node = package("odd", packageManager="pnpm@9.0.0; odd")
    suggestion = await suggest({"pyproject.toml": groups, **node})
    assert suggestion.sources == ("pyproject.toml", "package.json")
    assert "odd" not in f"{suggestion.setup} {suggestion.check}"


async def test_files_saved_on_windows_suggest_the_same(suggest):
    files = {"pyproject.toml": f'{PROJECT}[dependency-groups]\ntest = ["pytest"]\n', **package()}
    plain = await suggest(files)
    saved = {
        name: "\ufeff" + text.replace("\n", "\r\n") for name, text in (IGNORED | files).items()
    }
    assert plain.check and await suggest(saved) == plain


@pytest.mark.parametrize(
    "files",
    [
        {"package.json": '{"scripts": {"test": "mocha"},}'},
        {"package.json": "[" * 100_000},
        {"pyproject.toml": "<<<<<<< HEAD\n[project]"},
        {"Cargo.toml": b"\xff\xfe\0"},
    ],
)
async def test_a_broken_manifest_is_named_and_nothing_is_suggested(suggest, files):
    assert await suggest({"go.mod": "", **files}) == Suggestion(broken=next(iter(files)))


async def test_values_of_the_wrong_type_are_passed_over(suggest):
    files = {"pyproject.toml": "project = 1\ntool = []\ndependency-groups = 2", "package.json": "3"}
    assert (await suggest(files)).check is None
