import subprocess
import sys

import pytest
from pydantic import ValidationError

from bot.forge.forges import Forges
from bot.forge.github.settings import GitHubSettings


def test_every_form_of_a_git_address_names_the_same_repository():
    github = Forges([GitHubSettings()], {}, None)
    shop = github.repository("https://github.com/acme/shop")
    assert (shop.name, shop.url) == ("acme/shop", "https://github.com/acme/shop")
    for url in [
        "https://github.com/acme/shop.git/",
        "https://x-access-token:secret@github.com/acme/shop.git",
        "HTTPS://WWW.GitHub.com:443/Acme/Shop.GIT",
        "git@github.com:acme/shop.git",
        "github.com:/acme/shop",
        "ssh://git@github.com/acme/shop",
        "ssh://git@ssh.github.com:443/acme/shop.git",
    ]:
        assert github.repository(url) is shop, url


def test_addresses_elsewhere_name_none():
    github = Forges([GitHubSettings()], {}, None)
    for url in [
        "https://gitlab.com/acme/shop",
        "https://github.com.example.com/acme/shop",
        "https://github.com@example.com/acme/shop",
        "https://github.com:8443/acme/shop",
        "https://github.com:port/acme/shop",
        "https://github.com/acme",
        "https://github.com/acme/..",
        "https://github.com/acme/shop/tree/main",
        "file://github.com/acme/shop",
        "/srv/github.com/acme/shop",
        "github.com/acme/shop",
        "",
    ]:
        assert github.repository(url) is None, url


def test_the_api_is_where_that_kind_of_server_has_it():
    assert GitHubSettings().api == "https://api.github.com"
    assert GitHubSettings(url="https://Acme.ghe.com/").api == "https://api.acme.ghe.com"
    assert GitHubSettings(url="https://git.acme.io:8443").api == "https://git.acme.io:8443/api/v3"
    assert GitHubSettings(api_url="https://proxy.acme.io/gh/").api == "https://proxy.acme.io/gh"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"url": "github.com"}, "must be a web address"),
        ({"url": "https://github.com/acme"}, "the server alone"),
        ({"api_url": "https://me:secret@acme.io"}, "no login"),
        ({"poll_seconds": 0}, "greater than 0"),
    ],
)
def test_bad_settings_are_refused(values, complaint):
    with pytest.raises(ValidationError, match=complaint):
        GitHubSettings(**values)


def test_a_forge_is_not_loaded_until_a_repository_on_it_is_needed():
    script = """
import sys
from bot.forge.github.settings import GitHubSettings
assert "httpx" not in sys.modules
from bot.forge.forges import Forges
forges = Forges([GitHubSettings()], {"GITHUB_TOKEN": "token"}, None)
assert forges.table_of("git@github.com:a/b") and not forges.repository("git@example.com:a/b")
assert not {"gidgethub", "bot.forge.github.forge", "bot.forge.repository"} & set(sys.modules)
assert forges.repository("git@github.com:a/b")
assert not {"bot.forge.gitlab.server", "bot.forge.gitea.server"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
