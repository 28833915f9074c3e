import pytest

from bot.secrets import Secrets
from bot.workspace.git.urls import public_url, secrets_in


def test_a_secret_is_masked_whole_even_if_another_is_its_start():
    secrets = Secrets(["token-12", "token-1234", "none", ""])
    assert secrets.mask("token-1234, token-12, none") == "[secret], [secret], none"


@pytest.mark.parametrize(
    ("url", "secrets", "shown"),
    [
        ("https://me:p%40ss@example.com/r", {"p%40ss", "p@ss"}, "https://example.com/r"),
        ("https://a-token@example.com/r", {"a-token"}, "https://example.com/r"),
        ("https://example.com/r@v1", set(), "https://example.com/r@v1"),
        ("ssh://git@example.com/r", set(), "ssh://git@example.com/r"),
    ],
)
def test_the_login_of_a_web_address_is_a_secret(url, secrets, shown):
    assert (set(secrets_in(url)), public_url(url)) == (secrets, shown)
