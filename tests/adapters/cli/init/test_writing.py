"""What `init` does to files that people have written."""

import io
import tomllib

import pytest
from dotenv import dotenv_values

from adapters.cli.init.writing import ConfigDraft, save, with_secrets, with_settings
from adapters.cli.settings import load

NEW = {("model",): "a/b", ("repos", "new.js", "url"): "n", ("repos", "new.js", "check"): "c"}
NEW[("discord", "allow_users")] = ["1", "2"]


@pytest.mark.parametrize(
    "text",
    [
        '[repos.old] # kept\nurl = "o"\n[discord]\nallow_users = [1]',
        '[repos.old]\nurl = "o"\n[discord]\nallow_users = [\n  1, # kept\n]\n',
        'repos = { old = { url = "o" } } # kept\ndiscord = { allow_users = [1] }\n',
        'repos.old.url = "o" # kept\ndiscord.allow_users = [1]\n',
        '[repos]\nold.url = "o" # kept\n[discord]\nallow_users = 1\n',
        '[repos.old]\nurl = "o"\n[discord]\nallow_users = [1]\n[repos]\n# kept\n',
    ],
)
def test_settings_are_added_however_the_tables_are_written(text):
    edited = with_settings(text, NEW)
    assert "# kept" in edited
    assert tomllib.loads(edited) == {
        "model": "a/b",
        "repos": {"old": {"url": "o"}, "new.js": {"url": "n", "check": "c"}},
        "discord": {"allow_users": [1, "2"]},
    }


@pytest.mark.parametrize("value", ["plain-1.2", "a b #c", "it's", "back\\slash\\", "$HOME"])
def test_a_secret_replaces_every_line_of_its_name_and_reads_back(value):
    text = '# Mine.\n\nexport KEY="old #1" # Ann\'s\nOTHER="two\nKEY=lines"\nKEY=older'
    edited = with_secrets(text, {"KEY": value, "NEW": value})
    assert edited.startswith("# Mine.\n\nexport KEY=") and "old" not in edited
    assert " # Ann's\nOTHER" in edited and with_secrets(edited, {"KEY": value}) == edited
    read = dotenv_values(stream=io.StringIO(edited), interpolate=False)
    assert read == {"KEY": value, "OTHER": "two\nKEY=lines", "NEW": value}


def test_saving_keeps_links_line_ends_and_the_mode_of_the_settings(tmp_path):
    file, vault = tmp_path / "forkbot.toml", tmp_path / "vault"
    file.write_bytes(b"\xef\xbb\xbf# Mine.\r\n")
    file.chmod(0o640)
    config = load(file)
    vault.write_bytes(b"A=1 # caf\xe9\r\n")
    (tmp_path / ".env").symlink_to(vault)
    list(save(ConfigDraft(config, {("model",): "a/b"}, {"B": "2"})))
    assert file.read_bytes() == b'# Mine.\r\nmodel = "a/b"\r\n'
    assert vault.read_bytes() == b"A=1 # caf\xe9\r\nB=2\r\n"
    assert [path.stat().st_mode & 0o777 for path in (file, vault)] == [0o640, 0o600]
    assert (tmp_path / ".gitignore").read_text() == "/vault\n"
