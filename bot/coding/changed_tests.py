"""Sorts a change into tests and other files, and finds what in it could weaken a check."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from bot.workspace.api import ChangedPath

USUAL_TEST_FILES = (
    *("test/", "tests/", "Tests/", "*.Tests/", "spec/", "specs/", "e2e/", "cypress/"),
    *("__tests__/", "__snapshots__/", "__mocks__/", "__fixtures__/", "testdata/"),
    *("test_*.py", "test_*.rb", "test_*.sh", "*_test.*", "*_spec.rb", "conftest.py", "tests.py"),
    *("*.test.*", "*.spec.*", "*.test-d.ts", "test.*js", "test.ts", "test.py", "*.bats"),
    *("*Test.java", "*Tests.java", "*Test.kt", "*Test.php", "*Tests.cs", "*Tests.swift"),
)
"""Patterns as in a `.gitignore`. The setting `test_files` replaces them."""

_CHECK_SETTINGS = (
    *("Makefile", "GNUmakefile", "justfile", "Taskfile.y*ml", "Rakefile", ".rspec"),
    *("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", "pytest.toml", "noxfile.py"),
    *("conftest.py", "sitecustomize.py", ".coveragerc", "mypy.ini", "*ruff.toml", ".flake8"),
    *("package.json", ".npmrc", ".mocharc*", "mocha.opts", ".nycrc*", ".c8rc*", "karma.conf.*"),
    *("jest.config.*", "vite*.config.*", "ava.config.*", "playwright.config.*", "tsconfig*.json"),
    *("eslint.config.*", ".eslintrc*", "Cargo.toml", "pom.xml", "build.gradle*", "phpunit.xml*"),
)
_CACHES = ("__pycache__/", ".pytest_cache/")  # in a repository that does not ignore them

_DECLARATION = re.compile(
    r"""^\s*(?:(?:async\s+)?def\s+(test\w*)|func\s+(Test\w+)"""
    r"""|(?:it|test)\s*\(?\s*(?:'([^']*)'|"([^"]*)"|`([^`]*)`)|(@Test\b|#\[(?:\w+::)?test\b))"""
)
_ANNOTATION = re.compile(r"\s*[@#]")
_SKIP = re.compile(
    r"\b(?:mark\.(?:skip|xfail)|pytest\.(?:skip|xfail)|unittest\.skip|skipTest\b|t\.Skip)"
    r"|\b(?:it|test|describe|this)\.(?:skip|only)\b|\bx(?:it|describe)\(|@Disabled\b|#\[ignore"
)
LINES_OF_INTEREST = f"{_DECLARATION.pattern}|{_SKIP.pattern}"
"""Matches the lines that `sort_change` needs of each file."""


@dataclass(frozen=True)
class SortedChange:
    """The paths of a change by their part in a check."""

    tests: tuple[str, ...]
    others: tuple[str, ...]
    has_new_tests: bool
    """Whether a test file was added or edited, and not only deleted."""
    mixed: tuple[str, ...]
    """The other files that gained a test, as a Rust module may."""
    check_files: tuple[str, ...]
    """The files that the check's command names, or that usually configure a check."""
    removed_tests: tuple[str, ...]
    """The tests that are gone under their old names. A file stands for tests that have no name."""
    skipping: tuple[str, ...]
    """The test files that skip more tests than before."""


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Return a function that matches paths as a `.gitignore` does. Raises a `ValueError`."""
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns).match_file


def sort_change(
    change: Sequence[ChangedPath], check: str, test_files: Sequence[str] = ()
) -> SortedChange:
    """Sort a change. `check` is the command, and `test_files` replace the usual patterns."""
    is_test, is_cache = matcher(test_files or USUAL_TEST_FILES), matcher(_CACHES)
    is_setting = matcher(_CHECK_SETTINGS)
    named = {str(PurePosixPath(word)) for word in re.findall(r"""[^\s'";&|()=]+""", check)}
    files = [file for file in change if not is_cache(file.path)]
    tests = [file for file in files if is_test(file.path)]
    others = [_with_annotations_only(file) for file in files if not is_test(file.path)]
    return SortedChange(
        tests=_paths(tests),
        others=_paths(others),
        has_new_tests=any(not file.is_deleted for file in tests),
        mixed=_paths(file for file in others if _names(file.added) - _names(file.removed)),
        check_files=_paths(file for file in files if file.path in named or is_setting(file.path)),
        removed_tests=_removed_tests([*tests, *others], tests),
        skipping=_paths(file for file in tests if _skips(file.added) > _skips(file.removed)),
    )


def _with_annotations_only(file: ChangedPath) -> ChangedPath:
    """Keep only lines such as `#[test]`. Outside a test file, `def test_connection` is no test."""
    added, removed = (
        tuple(filter(_ANNOTATION.match, lines)) for lines in (file.added, file.removed)
    )
    return file.model_copy(update={"added": added, "removed": removed})


def _removed_tests(files: list[ChangedPath], tests: list[ChangedPath]) -> tuple[str, ...]:
    """Return the tests that left a file and came to no test file, and test files that are gone."""
    added = _names(line for file in tests for line in file.added)
    missing = _names(line for file in files for line in file.removed) - added
    removed = [
        file.path if _ANNOTATION.match(name) else name
        for file in files
        for name in _names(file.removed) - _names(file.added)
        if name in missing
    ]
    moved = {file.blob for file in tests if not file.is_deleted}
    gone = (file for file in tests if file.is_deleted and file.blob not in moved)
    return (*dict.fromkeys([*removed, *(file.path for file in gone if not _names(file.removed))]),)


def _names(lines: Iterable[str]) -> Counter[str]:
    """Count the tests that the lines declare, by name. An annotation counts as its own name."""
    matches = filter(None, map(_DECLARATION.match, lines))
    return Counter("".join(match.groups("")) for match in matches)


def _skips(lines: Iterable[str]) -> int:
    return sum(bool(_SKIP.search(line)) for line in lines)


def _paths(files: Iterable[ChangedPath]) -> tuple[str, ...]:
    return tuple(file.path for file in files)
