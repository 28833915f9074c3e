"""What the model saw masked never goes back into a file as `[secret]`."""

import pytest


@pytest.fixture
def settings(folder, secret):
    file = folder / "local.ini"
    file.write_text(f"token = {secret}\nport = 1\n")
    return file


@pytest.mark.parametrize("content", ["token = [secret]\nport = 2\n", "TOKEN: '[secret]'\n"])
async def test_a_masked_file_is_not_written_back(call, settings, secret, content):
    result = await call("write", path="local.ini", content=content)
    assert not result.ok
    assert "stands for" in result.content
    assert settings.read_text() == f"token = {secret}\nport = 1\n"


async def test_edit_works_beside_a_secret_and_explains_why_not_on_it(call, settings, secret):
    for old, new in [("token = [secret]", "key = [secret]"), ("port = 1", "copy = [secret]")]:
        result = await call("edit", path="local.ini", edits=[{"oldText": old, "newText": new}])
        assert not result.ok
        assert "stands for" in result.content
    assert (await call("edit", path="local.ini", edits=[{"oldText": "1", "newText": "2"}])).ok
    assert settings.read_text() == f"token = {secret}\nport = 2\n"


@pytest.mark.parametrize("look", [{"path": "local.ini"}, {"command": "cat local.ini"}])
async def test_a_masked_line_is_not_copied_by_any_tool(call, folder, settings, secret, look):
    shown = (await call("read" if "path" in look else "bash", **look)).content
    for result in (
        await call("write", path="copy.ini", content=shown),
        await call("edit", path="app.py", edits=[{"oldText": "one", "newText": shown}]),
        await call("bash", command=f"cat > local.ini <<EOF\n{shown}EOF"),
    ):
        assert not result.ok
        assert "stands for" in result.content
    assert not (folder / "copy.ini").exists()
    assert (folder / "app.py").read_text() == "print('one')\n"
    assert secret in settings.read_text()


async def test_the_placeholder_as_plain_text_stays_writable(call, folder, settings, secret):
    await call("read", path="local.ini")
    await call("bash", command=f"echo {secret}")
    assert (await call("write", path="notes.md", content="Logs show [secret].\n")).ok
    shown = (await call("read", path="notes.md")).content
    assert (await call("write", path="notes.md", content=f"{shown}[secret]\n")).ok
    assert (await call("bash", command="grep -cF '[secret]' notes.md")).content.startswith("2\n")

    (folder / "both").write_text(f"key: {secret}\n# Logs show [secret].\ntoken = [secret]\n")
    assert (await call("edit", path="both", edits=[{"oldText": "show", "newText": "say"}])).ok
    assert (folder / "both").read_text().startswith(f"key: {secret}\n# Logs say [secret].")
    assert not (await call("write", path="both", content="key: [secret]\n")).ok


async def test_the_model_is_told_when_a_placeholder_is_taken_as_plain_text(call, folder):
    """It may come from an earlier run, or from a prompt that was masked."""
    edits = [{"oldText": "one", "newText": "[secret]"}]
    for result in (
        await call("write", path="copy.ini", content="token = [secret]\n"),
        await call("edit", path="app.py", edits=edits),
        await call("bash", command="echo 'token = [secret]' > other.ini"),
    ):
        assert result.ok
        assert "as plain text" in result.content
    again = await call("write", path="copy.ini", content="key = [secret]\n")
    assert "as plain text" not in again.content
