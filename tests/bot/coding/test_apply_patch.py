"""The `apply_patch` command, as the model meets it in the sandbox."""

import shlex

import pytest

from bot.workspace.inside.tool_server.apply_patch import PatchError, apply, parse


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("form", ["apply_patch {quoted}", "apply_patch <<'EOF'\n{text}\nEOF"])
async def test_it_is_on_the_path_and_takes_an_argument_or_its_input(call, folder, form):
    text = patch(
        "*** Update File: app.py", "-print('one')", "+print('é')", "*** Add File: a/b", "+"
    )
    result = await call("bash", command=form.format(text=text, quoted=shlex.quote(text)))
    assert result.content == "Success. Updated the following files:\nA a/b\nM app.py\n"
    assert (folder / "app.py").read_text() == "print('é')\n"
    assert (folder / "a/b").read_text() == "\n"


async def test_without_a_patch_it_fails_and_shows_the_format(call):
    result = await call("bash", command="apply_patch")
    assert not result.ok
    assert "*** Update File:" in result.content


async def test_a_masked_value_is_not_overwritten(call, folder, secret):
    (folder / "local.ini").write_text(f"token = {secret}\n")
    for text in (
        patch("*** Add File: local.ini", "+TOKEN: [secret]"),
        patch("*** Delete File: local.ini", "*** Add File: local.ini", "+TOKEN: [secret]"),
        patch("*** Update File: local.ini", "+copy = [secret]"),
    ):
        result = await call("bash", command=f"apply_patch {shlex.quote(text)}")
        assert not result.ok
        assert "hidden from you" in result.content
    assert (folder / "local.ini").read_text() == f"token = {secret}\n"


TWICE = b"def a():\n  x\n  y\ndef b():\n  x\n  y\n"


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"a\r\nb\r\n", [" a", "-b", "+c", "+d"], b"a\r\nc\r\nd\r\n"),
        (b"a\r\nb\rc\nd\r\n", [" b", "+x", " c"], b"a\r\nb\rx\r\nc\nd\r\n"),
        (b"a\nb", ["-a", "+c", " b"], b"c\nb\n"),
        (b"a\r\nb", ["-a", "+c"], b"c\r\nb\r\n"),
        (b"a\nb\n", ["@@", "+last", "@@", " a", "-b"], b"a\nlast\n"),
        (b"a\nb\n", [" a", "-b", "+c", " "], b"a\nc\n"),
        (b"a\nb\n", ["-b", "+c", " ", "*** End of File"], b"a\nc\n"),
        (b"}\na\n}\n\nb\n", ["+x", " }", ""], b"}\na\nx\n}\n\nb\n"),
        (b"a\n\nb\n", ["+x", " "], b"a\nx\n\nb\n"),
        (b"a\nb", ["-b", "+c"], b"a\nc\n"),
        (b"a", ["+b"], b"a\nb\n"),
        (b"", ["@@", "+a"], b"a\n"),
        (b"\xef\xbb\xbfa\n", ["-a", "+é"], b"\xef\xbb\xbf\xc3\xa9\n"),
        ("a\r\n".encode("utf-16"), ["-a", "+é"], "é\r\n".encode("utf-16")),
        (b"caf\xe9\na\n", ["-a", "+b"], b"caf\xe9\nb\n"),
        (b"a\n\nb\n", [" a", "", "-b", "+c", ""], b"a\n\nc\n"),
        (b"a  \n\tb\n", [" a", "   b", "+c"], b"a  \n\tb\nc\n"),
        (b" a\na\n", ["-a", "+b"], b" a\nb\n"),
        ("a \u2014 b\nc\n".encode(), [" a - b", "-c"], "a \u2014 b\n".encode()),
        (b"a\nb\na\n", ["-a", "+c", "*** End of File"], b"a\nb\nc\n"),
        (b"a\nb\n", ["@@ -2,1 +2,1 @@", "-b", "+c"], b"a\nc\n"),
        (b"*** End Patch\na\n", [" *** End Patch", "-a"], b"*** End Patch\n"),
        (TWICE, ["@@ def b():", "-  x"], b"def a():\n  x\n  y\ndef b():\n  y\n"),
        (TWICE, ["@@ def b", " def b():", "-  x"], b"def a():\n  x\n  y\ndef b():\n  y\n"),
        (TWICE, ["@@ def b():", "@@   x", "-  y"], b"def a():\n  x\n  y\ndef b():\n  x\n"),
        (TWICE, ["@@ def a():", "-  x", "@@ def a():", "-  y"], b"def a():\ndef b():\n  x\n  y\n"),
        (TWICE, ["@@ def a():", "+  w"], TWICE.replace(b"a():\n", b"a():\n  w\n")),
    ],
)
def test_an_update_changes_only_its_lines(here, before, hunks, after):
    (here / "file").write_bytes(before)
    apply(parse(patch("*** Update File: file", *hunks)))
    assert (here / "file").read_bytes() == after


def test_modes_and_links_are_kept(here):
    for name in ("script", "target", "kept"):
        (here / name).write_text("a\n")
        (here / name).chmod(0o750)
    (here / "link").symlink_to("target")
    (here / "gone").symlink_to("kept")
    moving = ["*** Update File: script", "*** Move to: bin/script", "-a", "+b"]
    apply(parse(patch(*moving, "*** Update File: link", "-a", "+c", "*** Delete File: gone")))
    assert sorted(path.name for path in here.iterdir()) == ["bin", "kept", "link", "target"]
    assert (here / "link").is_symlink()
    for name, text in {"bin/script": "b\n", "target": "c\n", "kept": "a\n"}.items():
        assert (here / name).read_text() == text
        assert (here / name).stat().st_mode & 0o777 == 0o750


def test_a_file_that_replaces_a_link_does_not_go_to_its_target(here):
    (here / "target").write_text("a\n")
    (here / "link").symlink_to("target")
    with pytest.raises(PatchError, match="a link that this patch removes"):
        apply(parse(patch("*** Delete File: link", "*** Add File: link", "+b")))
    assert (here / "link").read_text() == "a\n"


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (["*** Update File: two", "-absent"], "These lines are not in it.\nabsent"),
        (["*** Update File: two", "@@ absent", "-a"], "named after @@"),
        (["*** Update File: two", "@@ -1,0 +1,1 @@", "+b"], "Line numbers are not used"),
        (["*** Update File: latin", "+é"], "not UTF-8"),
        (["*** Update File: missing", "-a"], "No such file"),
        (["*** Delete File: ."], "not a regular file"),
        (["*** Add File: new", "+a", "*** Add File: new/inner", "+a"], "Cannot write"),
        (["*** Add File: new", "a"], "starts with +"),
        (["*** Update File: two"], "has no lines"),
        (["*** Rename File: two"], "Expected a file's header"),
    ],
)
def test_a_patch_that_fails_changes_no_file(here, last, reason):
    files = {"one": b"a\n", "two": b"a\n", "three": b"a\n", "latin": b"caf\xe9\n"}
    for name, data in files.items():
        (here / name).write_bytes(data)
    with pytest.raises(PatchError, match=reason):
        apply(parse(patch("*** Update File: one", "-a", "+b", "*** Delete File: three", *last)))
    assert {path.name: path.read_bytes() for path in here.iterdir()} == files


def test_new_files_before_a_failure_are_made_and_the_mended_patch_still_applies(here):
    (here / "old").write_text("a\n")
    start = ["*** Add File: new", "+n", "*** Update File: old"]
    with pytest.raises(PatchError, match="Already added: new"):
        apply(parse(patch(*start, "-wrong")))
    assert (here / "new").read_text() == "n\n"
    apply(parse(patch(*start, "-a", "+b")))
    assert (here / "old").read_text() == "b\n"


def test_a_patch_that_is_cut_short_is_refused():
    with pytest.raises(PatchError, match="ends with"):
        parse("*** Begin Patch\n*** Add File: a\n+half")
