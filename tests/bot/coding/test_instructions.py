import pytest

from bot.coding.instructions import paths_in_call


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("true", []),
        ("ls -la api  # not web", ["api"]),
        ("cat 'my docs'/a.md my\\ web/b|wc>out/n", ["my docs/a.md", "my web/b", "out/n"]),
        ("CI=1 ./api/run --dir=web", ["./api/run", "web"]),
        ("cd api && cat v2/a.py ~/b /etc/c", ["api", "api/v2/a.py", "~/b", "/etc/c"]),
        ("(cd api; ls v2)\nls web", ["api", "api/v2", "web"]),
        ('git commit -m "fix api; tidy web"', ["commit", "fix api; tidy web"]),
        ("cat <<'END' > api/a\nsee web\nEND\nls docs", ["api/a", "docs"]),
        ("cat > a <<END\nsee web", ["a"]),
        ("cd a; apply_patch <<E\n*** Add File: v2/b c\n+see web\nE", ["a", "a/v2/b c"]),
        ("apply_patch '*** Update File: a/b\n*** Move to: c/d\n'; cd e", ["a/b", "c/d", "e"]),
        ("if true; then cd api; fi; ls 'v2", ["api", "api/v2"]),
    ],
)
def test_the_paths_of_a_command(command, paths):
    assert paths_in_call({"command": command}) == paths


def test_arguments_that_no_tool_accepts_name_no_place():
    assert paths_in_call({"path": 3}) == paths_in_call({"path": "a\0b"}) == paths_in_call({}) == []
