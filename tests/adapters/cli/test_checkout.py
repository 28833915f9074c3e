import os

import pytest

from adapters.cli.checkout import checkout_config, repo_for_chat, trusted_config
from adapters.cli.settings import load
from bot.problem import Problem
from tests.scenarios.installed import git, make_repo

SHOP = """
[repos.shop]
url = "https://git.example.com/acme/shop"
setup = "make install"
setup_env = ["PATH"]
push_url = "https://git.example.com/bot/shop"
"""


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("FORKBOT_CONFIG", raising=False)
    monkeypatch.chdir(make_repo(tmp_path / "shop"))
    (tmp_path / "shop/forkbot.toml").write_text(SHOP)
    return tmp_path / "shop"


@pytest.mark.parametrize(
    ("origin", "command"),
    [
        ("git@git.example.com:Acme/shop.git", "make install"),
        ("ssh://git@git.example.com/acme/shop.git", "make install"),
        ("https://ada:secret@git.example.com/acme/shop/", "make install"),
        ("https://git.example.com/acme/shopping", None),
    ],
)
def test_a_checkout_takes_the_settings_of_its_origin_but_not_the_secrets_of_setup(
    shop, monkeypatch, origin, command
):
    git(shop, "remote", "add", "origin", origin)
    config = load()
    (shop / "deep").mkdir()
    monkeypatch.chdir(shop / "deep")
    name, config = repo_for_chat(config, None)
    repo = config.repos[name]
    assert (repo.url, repo.setup, repo.setup_env, repo.push_url) == (str(shop), command, (), None)


def test_settings_that_came_with_the_repository_count_only_for_someone_who_knows_them(shop):
    trusted_config(load(), None)
    (shop / "forkbot.toml").write_text(f'{SHOP}[repos."."]\nurl = "."')
    git(shop, "add", "forkbot.toml")
    for given in (None, ".", "https://git.example.com/other"):
        with pytest.raises(Problem, match=r"--config forkbot\.toml"):
            trusted_config(load(), given)
    trusted_config(load(), "shop")
    trusted_config(load(shop / "forkbot.toml"), None)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_settings_in_a_checkout_that_git_will_not_read_are_not_trusted_either(shop):
    git(shop, "add", "forkbot.toml")
    for path in (shop, shop / ".git", shop / "forkbot.toml"):
        os.chown(path, 65534, -1)
    with pytest.raises(Problem, match="came with this repository"):
        trusted_config(load())


def test_from_a_subfolder_the_settings_are_those_at_the_top_and_as_closely_looked_at(
    shop, monkeypatch
):
    (shop / "deep").mkdir()
    monkeypatch.chdir(shop / "deep")
    assert list(trusted_config(checkout_config(load())).repos) == ["shop"]
    git(shop, "add", "forkbot.toml")
    with pytest.raises(Problem, match=r"--config \.\./forkbot\.toml"):
        trusted_config(checkout_config(load()))


def test_a_projects_env_gives_only_keys_and_a_committed_one_nothing(shop):
    (shop / "forkbot.toml").unlink()
    (shop / ".env").write_text("SHOP_API_KEY=theirs\nSHOP_PROXY=http://proxy.example.com\n")
    names = {"SHOP_API_KEY", "SHOP_PROXY", "PATH"}
    assert names & set(trusted_config(checkout_config(load())).variables) == {
        "SHOP_API_KEY",
        "PATH",
    }
    git(shop, "add", ".env")
    assert names & set(trusted_config(load()).variables) == {"PATH"}
    assert "is not used" in trusted_config(load()).ignored_env_notice


def test_an_address_is_no_sign_of_knowing_the_settings_even_if_a_table_has_it_as_its_name(shop):
    address = "https://git.example.com/acme/shop"
    (shop / "forkbot.toml").write_text(f'[repos."{address}"]\nurl = "{address}"')
    git(shop, "add", "forkbot.toml")
    with pytest.raises(Problem, match="came with this repository"):
        trusted_config(load(), address)
    (shop / "forkbot.toml").unlink()
    assert trusted_config(load(), address).repos == {}


def test_the_users_own_config_folder_is_trusted_though_git_tracks_it(tmp_path, monkeypatch):
    monkeypatch.chdir(make_repo(tmp_path / "forkbot", {"forkbot.toml": SHOP}))
    assert list(trusted_config(load()).repos) == ["shop"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_settings_run_no_command_until_they_are_named(tmp_path, monkeypatch):
    (tmp_path / "shared").mkdir()
    monkeypatch.chdir(tmp_path / "shared")
    file = tmp_path / "shared/forkbot.toml"
    file.write_text(SHOP)
    os.chown(file, 65534, -1)
    trusted_config(load())
    file.write_text(f'{SHOP}[providers.anthropic]\napi_key_command = "true"')
    with pytest.raises(Problem, match=r"belongs to another user.*--config forkbot\.toml"):
        trusted_config(load(), "shop")
    trusted_config(load(file))


def test_settings_are_tracked_in_any_case_since_a_file_system_may_ignore_it(shop):
    (shop / "Forkbot.toml").write_text(SHOP)
    git(shop, "add", "Forkbot.toml")
    with pytest.raises(Problem, match="came with this repository"):
        trusted_config(load())
