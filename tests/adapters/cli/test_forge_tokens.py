"""Each forge's token logs git in to that forge alone, and is a secret everywhere."""

from contextlib import suppress

import pytest

from adapters.cli.doctor.checks import check_settings
from adapters.cli.settings import load
from adapters.cli.wiring import FORGE_TOKENS, secrets_of
from bot.problem import Problem
from bot.workspace.diagnostics import require_fetchable
from tests.standins.git import GitServer

TOKENS = {name: f"the-{name}" for name in FORGE_TOKENS}


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def configure(toml):
        (tmp_path / "forkbot.toml").write_text(toml)
        return load(tmp_path / "forkbot.toml")

    for name, token in TOKENS.items():
        monkeypatch.setenv(name, token)
    return configure


async def test_git_offers_each_token_only_to_its_own_server(configure, tmp_path):
    with GitServer(tmp_path) as hub, GitServer(tmp_path) as shared, GitServer(tmp_path) as other:
        urls = {"github": hub.url, "gitlab": f"{shared.url}/lab", "gitea": f"{shared.url}/tea"}
        config = configure("".join(f'[{name}]\nurl = "{url}"\n' for name, url in urls.items()))
        for server, path, offered in [
            (hub, "acme/shop", {"the-GITHUB_TOKEN"}),
            (shared, "lab/acme/team/shop", {"the-GITLAB_TOKEN"}),
            (shared, "tea/acme/shop", {"the-GITEA_TOKEN"}),
            (shared, "team/acme/shop", set()),
            (shared, "tea/../acme/shop", set()),
            (other, "acme/shop", set()),
        ]:
            server.passwords.clear()
            with suppress(Problem):
                await require_fetchable(f"{server.url}/{path}", config.logins)
            assert server.requests.pop() and set(server.passwords) == offered, path


async def test_of_two_tables_for_one_server_the_first_counts_and_doctor_says_so(configure):
    config = configure('[github]\nurl = "https://gitlab.com"')
    assert [login.password for login in config.logins] == ["the-GITHUB_TOKEN"]
    text = "\n".join([finding.text async for finding in check_settings(config, [])])
    assert "[gitlab] is not used, because [github] has the same `url`" in text


def test_the_tokens_stay_secret_even_if_they_are_committed(configure):
    assert set(TOKENS.values()) <= secrets_of(configure("")).credentials


async def test_doctor_warns_of_a_token_that_is_unused_or_given_to_a_sandbox(configure, monkeypatch):
    monkeypatch.setenv("GITHUB_APP_KEY", "a-key-with-no-app")
    config = configure('[repos.shop]\nurl = "shop"\nsetup_env = ["GITLAB_TOKEN"]')
    text = "\n".join([finding.text async for finding in check_settings(config, [])])
    assert "GITHUB_APP_KEY is not used" in text and "GITEA_TOKEN is not used" in text
    assert "`repos.shop` gives its sandbox GITLAB_TOKEN" in text
