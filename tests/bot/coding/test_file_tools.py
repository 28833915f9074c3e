import os
import re

import pytest

from bot.agent.tools import Output
from tests.pictures import opened, screenshot


async def test_a_file_is_written_edited_and_read(call, folder):
    assert await call("write", path="new/deep/é.txt", content="one\r\ntwo\r\n") == Output(
        "Wrote 10 bytes to new/deep/é.txt."
    )
    edits = [{"oldText": "one\ntwo", "newText": "1\n2"}]
    assert (await call("edit", path="/workspace/new/deep/é.txt", edits=edits)).ok
    assert await call("read", path="new/deep/é.txt", offset=None) == Output("1\r\n2\r\n")
    assert [path.name for path in (folder / "new/deep").iterdir()] == ["é.txt"]


async def test_read_pages_by_line(call, folder):
    (folder / "numbers").write_text("\n".join(map(str, range(1, 2501))))
    first = await call("read", path="numbers", limit=9999)
    assert first.content.endswith("\n2000\n\n[Lines 1-2000 of 2500. Go on with offset=2001.]")
    assert (await call("read", path="numbers", offset=7, limit=2)).content.startswith("7\n8\n\n[")
    assert await call("read", path="numbers", offset=2499, limit=2) == Output("2499\n2500")
    assert await call("read", path="numbers", offset=2501) == Output(
        "Offset 2501 is past the end of the file, which is line 2500.", ok=False
    )


async def test_pages_of_wide_lines_fit_and_add_up_to_the_file(call, folder):
    text = "".join(f"{number} \u2028\f{'é' * 300}\n" for number in range(300))
    (folder / "wide").write_text(text)
    seen, offset = "", 1
    while offset:
        page = (await call("read", path="wide", offset=offset)).content
        assert len(page.encode()) <= 50_000
        note = re.search(r"\n\[Lines .* offset=(\d+)\.\]$", page)
        seen += page[: note and note.start()]
        offset = note and int(note[1])
    assert seen == text


async def test_an_endless_line_is_cut_without_splitting_a_secret(call, folder, secret):
    (folder / "bundle.js").write_text(f"x{secret * 5000}\nnext\n")
    page = (await call("read", path="bundle.js")).content
    assert re.fullmatch(r"x(\[secret\])+[\[a-z]*\n\n\[Line 1 is too long.*offset=2\.\]", page)
    assert "hunter" not in page
    assert await call("read", path="bundle.js", offset=2) == Output("next\n")


@pytest.mark.parametrize(
    ("data", "text"),
    [(b"\xef\xbb\xbfa", "a"), (b"", "[The file is empty.]")],
)
async def test_read_shows_any_text(call, folder, data, text):
    (folder / "file").write_bytes(data)
    assert await call("read", path="file") == Output(text)


async def test_what_is_not_text_is_refused_clearly(call, folder):
    (folder / "program").write_bytes(b"\x7fELF\0\0\0")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "fifo")
    reasons = {
        "program": "program is a binary file",
        "missing": "Cannot read missing: No such file",
        ".git": "It is a folder",
        "fifo": "not a regular file",
        "/dev/zero": "not a regular file",
        "loop": "symbolic links",
        "a\0b": "null",
    }
    for path, reason in reasons.items():
        for result in (
            await call("read", path=path),
            await call("edit", path=path, edits=[{"oldText": "ELF", "newText": ""}]),
        ):
            assert not result.ok
            assert reason in result.content


async def test_write_replaces_in_one_step_through_a_link_and_keeps_the_mode(call, folder):
    (folder / "app.py").chmod(0o750)
    (folder / "link").symlink_to("app.py")
    with (folder / "app.py").open() as reader:
        assert (await call("write", path="link", content="new")).ok
        assert reader.read() == "print('one')\n"
    assert (folder / "link").is_symlink()
    assert (folder / "app.py").read_text() == "new"
    assert (folder / "app.py").stat().st_mode & 0o777 == 0o750


async def test_write_says_why_it_cannot(call, folder):
    os.mkfifo(folder / "fifo")
    reasons = {
        ".git": "It is a folder",
        "new/": "names a folder",
        "app.py/inner": "Not a directory",
        "fifo": "not a regular file",
        "/etc/hosts": "Read-only file system",
    }
    for path, reason in reasons.items():
        result = await call("write", path=path, content="x")
        assert not result.ok
        assert reason in result.content


async def test_a_tilde_is_the_sandboxs_home(call, folder):
    await call("write", path="~/note", content="x" * 1_000_000)
    assert (folder.parent / "home/note").stat().st_size == 1_000_000


async def test_edit_shows_the_lines_that_it_changed(call, folder, secret):
    (folder / "file").write_text(f"1\r\n2\r\n{secret}\r\nfour\r\n5\r\n6\r\n7\r\n8\r\nnine")
    edits = [{"oldText": "nine", "newText": "9"}, {"oldText": "four", "newText": "4\n4.5"}]
    assert (await call("edit", path="file", edits=edits)).content.splitlines() == [
        "Made 2 edits in file.",
        *("@@ -3,3 +3,4 @@", " [secret]", "-four", "+4", "+4.5", " 5"),
        *("@@ -8,2 +9,2 @@", " 8", "-nine", "+9"),
    ]


@pytest.mark.parametrize(
    "text",
    ["old\n" * 5000, "old\na\nb\nc\n" * 2000, "x" * 99_999 + "old"],
    ids=["a block", "many places", "a long line"],
)
async def test_what_edit_shows_is_bounded_and_has_the_new_text(call, folder, text):
    (folder / "file").write_text(text)
    result = await call("edit", path="file", oldText="old", newText="new", replace_all=True)
    assert (folder / "file").read_text() == text.replace("old", "new")
    assert re.search(r"^\+.*new$", result.content, re.MULTILINE)
    assert len(result.content) < 1000


async def test_edit_is_all_or_nothing(call, folder):
    edits = [{"oldText": "one", "newText": "two"}, {"oldText": "absent", "newText": ""}]
    result = await call("edit", path="app.py", edits=edits)
    assert not result.ok
    assert result.content.startswith("app.py is unchanged. Edit 2:")
    assert (folder / "app.py").read_text() == "print('one')\n"


async def test_edit_refuses_a_file_that_it_cannot_hold(call, folder):
    (folder / "huge").write_bytes(b"start" + b"." * (16 << 20))
    result = await call("edit", path="huge", edits=[{"oldText": "start", "newText": ""}])
    assert "too big for edit" in result.content
    assert (folder / "huge").stat().st_size == 5 + (16 << 20)


async def test_read_masks_a_secret_that_colours_split_and_keeps_other_colours(call, folder, secret):
    (folder / "log").write_text(f"\x1b[31m\x1b[K{secret[:7]}\x1b[m{secret[7:]}\n\x1b[1mbold\n")
    assert await call("read", path="log") == Output("[secret]\n\x1b[1mbold\n")


async def test_results_and_failures_are_masked(call, secret):
    assert await call("write", path=secret, content=secret) == Output("Wrote 48 bytes to [secret].")
    assert await call("read", path=secret) == Output("[secret]")
    assert "Cannot read no-[secret]" in (await call("read", path=f"no-{secret}")).content


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        ("read", {"what": "a"}, "The arguments: path, offset (optional), limit (optional)."),
        ("read", {"path": "a", "offset": -3}, "offset: Input should be greater than or equal to 1"),
        ("write", {"path": "a", "content": None}, "content: Field required"),
        ("edit", {"path": "a", "edits": [{"oldText": "a"}]}, "edits[0].newText: Field required"),
        ("edit", {"path": "a", "edits": []}, "edits: List should have at least 1 item"),
        ("bash", {"command": "ls", "timeout": "soon"}, "timeout must be a number of seconds"),
    ],
)
async def test_bad_arguments_get_advice(call, name, arguments, advice):
    result = await call(name, **arguments)
    assert not result.ok
    assert advice in result.content


async def test_the_schemas_stand_alone(tools):
    assert {name: tool.schema["required"] for name, tool in tools.items()} == {
        "read": ["path"],
        "write": ["path", "content"],
        "edit": ["path", "edits"],
        "bash": ["command"],
    }
    assert tools["edit"].schema["properties"]["edits"]["items"]["required"] == [
        "oldText",
        "newText",
    ]
    assert [*tools["edit"].schema["properties"]] == ["path", "edits"]
    assert len(tools["edit"].schema["properties"]["edits"]["items"]["properties"]) == 2
    assert tools["bash"].schema["properties"]["timeout"]["default"] == 120


async def test_read_shows_an_image_and_names_a_damaged_one(call, folder):
    (folder / "plot").write_bytes(screenshot())
    shown = await call("read", path="plot")
    assert shown.content == "plot is an image of 3000 × 2000 pixels, shown at 1568 × 1045."
    assert [opened(image.data).size for image in shown.images] == [(1568, 1045)]
    (folder / "plot").write_bytes(screenshot()[:900])
    torn = await call("read", path="plot")
    assert (torn.ok, torn.images) == (False, ()) and "damaged" in torn.content
