import os
import re
from pathlib import Path

import pytest

from adapters.cli.settings import load
from bot.problem import Problem

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture
def read(tmp_path):
    def read(toml="", env="", encoding="utf-8"):
        (tmp_path / "forkbot.toml").write_bytes(toml.encode(encoding))
        (tmp_path / ".env").write_bytes(env.encode(encoding))
        return load(tmp_path / "forkbot.toml")

    return read


def test_the_example_in_the_manual_loads(read):
    example = re.search(r"```toml\n(.*?)```", (DOCS / "settings.md").read_text(), re.DOTALL)[1]
    config = read(example)
    assert config.repos["shop"].check == "make test"
    assert config.settings.providers["local"].api == "openai-chat"


def test_paths_are_relative_to_the_file_and_addresses_stay_as_they_are(read, tmp_path):
    urls = ["../shop", "~/shop", "git@example.com:acme/shop", "https://example.com/shop", "./a:b"]
    tables = "".join(f'[repos.r{n}]\nurl = "{url}"\n' for n, url in enumerate(urls))
    config = read(f'data_dir = "data"\n{tables}')
    assert config.data_dir == tmp_path / "data"
    assert [repo.url for repo in config.repos.values()] == [
        str(tmp_path.parent / "shop"),
        str(Path.home().resolve() / "shop"),
        *urls[2:4],
        str(tmp_path / "a:b"),
    ]


def test_files_saved_on_windows_and_ids_typed_as_numbers_work(read):
    config = read(
        "[discord]\r\nallow_roles = [123456789012345678]\r\n",
        'ONE="quoted$X"\r\nexport TWO = bare # note\r\n',
        encoding="utf-8-sig",
    )
    assert config.settings.discord.allow_roles == ("123456789012345678",)
    assert (config.variables["ONE"], config.variables["TWO"]) == ("quoted$X", "bare")


def test_the_environment_wins_over_dotenv_which_never_enters_it(read, monkeypatch):
    monkeypatch.setenv("BOTH", "shell")
    monkeypatch.setenv("BLANK", "")
    variables = read(env="BOTH=file\nBLANK=file\nFILE_ONLY=file").variables
    assert [variables[name] for name in ("BOTH", "BLANK", "FILE_ONLY")] == ["shell", "file", "file"]
    assert "FILE_ONLY" not in os.environ


def test_the_file_is_found_by_variable_then_here_then_in_the_config_folder(tmp_path, monkeypatch):
    files = [tmp_path / "named.toml", tmp_path / "forkbot.toml", tmp_path / "forkbot/forkbot.toml"]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("FORKBOT_CONFIG", "named.toml")
    assert load().file == files[0]
    monkeypatch.delenv("FORKBOT_CONFIG")
    assert load().file == files[1]
    files[1].unlink()
    assert load().file == files[2]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('modle = "a/b"', "unknown key `modle`; the nearest valid one is `model`"),
        ('[repos.shop]\nurl = "x"\nchanels = []', "repos.shop: unknown key `chanels`.*`channels`"),
        ("[repos.shop]", "repos.shop.url: Field required"),
        ('[slack]\nallow_users = "U1, U2"', r"slack.allow_users: .*\[list\]"),
        ('[repos.a]\nurl = "x"\nallow_hosts = ["https://example.com/"]', "repos.a.allow_hosts"),
        ('[repos.a]\nurl = "x"\nsetup_env = ["NOT_SET"]', "`repos.a` asks for `NOT_SET`"),
        ("model = oops", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, toml, message):
    with pytest.raises(Problem, match=message):
        read(toml)


def test_another_encoding_is_named_and_not_misread(read):
    with pytest.raises(Problem, match="Save it again as UTF-8"):
        read(env="KEY=value", encoding="utf-16")
