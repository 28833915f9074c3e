"""The file tools keep the form in which a file is stored: its encoding, BOM and line ends."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.agent.tools import Output
from bot.coding.text_files import TextFile

CODE = "import os\n\ndef main():\n    return os.getcwd()\n" * 20
JAPANESE = "# 顧客の名前を表示します。\n# 価格は税込みです。\n"
UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
LEGACY = [
    ("shift_jis", JAPANESE),
    ("euc_jp", JAPANESE),
    ("iso2022_jp", JAPANESE),
    ("gbk", "# 配置文件，请勿修改\n"),
    ("euc_kr", "# 설정 파일입니다\n"),
    ("cp1251", "# Файл настроек, не менять\n"),
    ("cp1252", "# Le garçon a préféré la crème brûlée à Noël\n"),
]


def change(old, new):
    return [{"oldText": old, "newText": new}]


@pytest.mark.parametrize("encoding", UNICODE)
async def test_a_file_with_a_bom_is_read_edited_and_written_in_its_form(call, folder, encoding):
    file = folder / "file"
    file.write_bytes("\ufeffone\r\n二\r\nthree\r\n".encode(encoding))
    assert await call("read", path="file") == Output("one\r\n二\r\nthree\r\n")
    page = await call("read", path="file", offset=2, limit=1)
    assert page == Output("二\r\n\n[Lines 2-2 of 3. Go on with offset=3.]")
    assert (await call("edit", path="file", edits=change("二", "é\n🙂"))).ok
    assert file.read_bytes() == "\ufeffone\r\né\r\n🙂\r\nthree\r\n".encode(encoding)
    assert (await call("write", path="file", content="四\nfive\n")).ok
    assert file.read_bytes() == "\ufeff四\r\nfive\r\n".encode(encoding)


async def test_a_legacy_file_is_read_and_written_back_as_it_was(call, folder):
    for encoding, comment in LEGACY:
        text = f"{CODE}{comment}size = 1\n"
        (folder / "file").write_bytes(text.encode(encoding))
        shown, note = (await call("read", path="file")).content.rsplit("\n", 1)
        assert shown == text
        assert "not UTF-8" in note
        assert (await call("write", path="file", content=shown)).ok
        assert (await call("edit", path="file", edits=change(f"{comment}size = 1", comment * 2))).ok
        assert (folder / "file").read_bytes() == f"{CODE}{comment * 2}\n".encode(encoding)


@pytest.mark.parametrize("text", [f"{JAPANESE}size = 1\n", "# 設定\nsize = 1\n"])
async def test_a_character_is_not_added_in_an_encoding_that_is_only_a_guess(call, folder, text):
    (folder / "file").write_bytes(text.encode("shift_jis"))
    for result in (
        await call("edit", path="file", edits=change("size = 1", "size = 1\n# 追加")),
        await call("write", path="file", content="# 追加\n"),
    ):
        assert not result.ok
        assert all(words in result.content for words in ("is unchanged", "追", "iconv"))
    assert (folder / "file").read_bytes() == text.encode("shift_jis")


async def test_a_character_with_two_codes_keeps_the_one_that_it_has(call, folder):
    data = JAPANESE.encode("cp932") + b"# \xfb\xfc\x8b\xb4\nsize = 1\n"
    assert data.decode("cp932").encode("cp932") != data
    (folder / "file").write_bytes(data)
    assert (await call("edit", path="file", edits=change("= 1", "= 2"))).ok
    assert (folder / "file").read_bytes() == data.replace(b"= 1", b"= 2")


async def test_a_stray_byte_does_not_turn_utf_8_into_another_encoding(call, folder):
    (folder / "log").write_bytes("naïve café 日本\n".encode() + b"\xff end\n")
    assert await call("read", path="log") == Output("naïve café 日本\n\\xff end\n")
    assert (await call("edit", path="log", edits=change("end", "é"))).ok
    assert (folder / "log").read_bytes() == "naïve café 日本\n".encode() + b"\xff \xc3\xa9\n"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_utf_8_is_never_misread_and_survives_being_written_back(text):
    file = TextFile.decode(text.encode())
    assert file.text == text.removeprefix("\ufeff")
    assert file.encode(file.with_same_line_ends(file.text)) == text.encode()


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"a\r\nb\r\n", "a\nc\nd", b"a\r\nc\r\nd"),
        (b"a\nb\n", "a\r\nc\r\n", b"a\nc\n"),
        (b"a\rb\r", "a\nc\n", b"a\rc\r"),
        (b"a\r\n\nb\r\n\r\n", "a\n\nnew\nb\n\n", b"a\r\n\nnew\r\nb\r\n\r\n"),
        (b"a", "a\r\nb\n", b"a\r\nb\n"),
        (b"\x7fELF\0\0\0\r\n", "é\n", "é\n".encode()),
    ],
)
async def test_write_keeps_the_line_ends_of_a_text_file(call, folder, before, content, after):
    (folder / "file").write_bytes(before)
    assert (await call("write", path="file", content=content)).ok
    assert (folder / "file").read_bytes() == after


async def test_edit_keeps_carriage_returns_as_line_ends(call, folder):
    (folder / "file").write_bytes(b"a\rb\r")
    assert (await call("edit", path="file", edits=change("a\nb", "a\nnew\nb"))).ok
    assert (folder / "file").read_bytes() == b"a\rnew\rb\r"


async def test_a_secret_is_masked_in_any_encoding(call, folder, secret):
    (folder / "file").write_bytes(f"key={secret}".encode("utf-16"))
    assert await call("read", path="file") == Output("key=[secret]")


@pytest.mark.parametrize(
    ("head", "is_refused"),
    [
        ("#!/usr/bin/python3\n# -*- coding: shift_jis -*-\n", True),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>\n', True),
        ("# coding: utf-8\n", False),
        ("# coding: utf_8\n", False),
        ("# Vibe coding: a guide\n", False),
        ("<?xml version='1.0' encoding='UTF-8'?>\n", False),
        ('open(name, encoding="latin-1")\n', False),
    ],
)
async def test_utf_8_is_not_added_to_a_file_that_declares_another_encoding(
    call, folder, head, is_refused
):
    (folder / "file").write_text(f"{head}size = 1\n")
    result = await call("edit", path="file", edits=change("size = 1", "追加"))
    assert ("declares the encoding" in result.content) is is_refused
    assert (folder / "file").read_text() == head + ("size = 1\n" if is_refused else "追加\n")


async def test_a_file_that_cannot_be_read_can_still_be_written(call, folder):
    await call("bash", command="echo old > file; chmod 200 file")
    assert (await call("write", path="file", content="new\n")).ok
    (folder / "file").chmod(0o600)
    assert (folder / "file").read_text() == "new\n"
