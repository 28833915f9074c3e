import pytest

from bot.git_urls import public_url
from bot.secrets import Secrets, secrets_in, secrets_of_values


def test_a_secret_is_masked_whole_even_if_another_is_its_start():
    secrets = Secrets(["token-12", "token-1234", "none", ""])
    assert secrets.mask("token-1234, token-12, none") == "[secret], [secret], none"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p%40ss@example.com/r", "https://example.com/r"),
        ("https://a-token@example.com/r", "https://example.com/r"),
        ("https://example.com/r@v1", "https://example.com/r@v1"),
        ("ssh://git@example.com/r", "ssh://git@example.com/r"),
    ],
)
def test_an_address_is_shown_without_its_login(url, shown):
    assert public_url(url) == shown


KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        ("postgres://app:tr0ub4dor@db/shop", "tr0ub4dor"),
        ("postgresql+psycopg://app:tr0ub%40dor@db:5432/shop", "tr0ub@dor"),
        ("postgres://app:tr0ub@d/or@db/shop", "tr0ub%40d%2For"),
        ("postgres://app:tr0ub4dor@db/shop?user=a@example.com", "tr0ub4dor"),
        ("postgres://ada@server:tr0ub4dor@db/shop", "tr0ub4dor"),
        ("postgres://app:hunter2@db/shop", ":hunter2@"),
        ("postgres://app:pw1@db/shop", "app:pw1@"),
        ("postgres://postgres:postgres@db/shop", ":postgres@"),
        ("nats://s3cr3tt0ken12345@queue", "s3cr3tt0ken12345"),
        ("https://example.com/?key=products", "key=products"),
        ("https://example.com/?api_key=correct-horse-battery", "correct-horse-battery"),
        ("redis://:tr0ub4dor@cache", "tr0ub4dor"),
        ("amqp://a:first-password@one;amqp://b:tr0ub4dor@two", "tr0ub4dor"),
        ("https://a-token-as-user@example.com/r", "a-token-as-user"),
        ("https://ghp_0123456789abcdefghij:x-oauth-basic@example.com", "ghp_0123456789abcdefghij"),
        ("https://ada:tr0ub4dor@example.com", "YWRhOnRyMHViNGRvcg=="),
        ("ada:tr0ub4dor@proxy.example.com:3128", "tr0ub4dor"),
        ("app:tr0ub4dor@tcp(db:3306)/shop", "tr0ub4dor"),
        ("jdbc:postgresql://db/shop?user=app&password=tr0ub%264dor&ssl=true", "tr0ub&4dor"),
        ("https://example.com/blob?sv=2024&sig=tr0ub4dor#top", "tr0ub4dor"),
        ("host=db password=tr0ub4dor dbname=shop", "tr0ub4dor"),
        ("host=db password = 'tr0ub \\'4dor' dbname=shop", "tr0ub '4dor"),
        ("host=db password=hunter2", "password=hunter2"),
        ("Server=db;User Id=app;Password=tr0ub 4dor;Database=shop", "tr0ub 4dor"),
        ("Driver={SQL};PWD={tr0ub;4dor};", "tr0ub;4dor"),
        ("AccountName=shop;AccountKey=tr0ub4dor+/==;Suffix=net", "tr0ub4dor+/=="),
        ("-Xmx1g -Ddb.password=tr0ub4dor -ea", "tr0ub4dor"),
        ('{"auths": {"example.com": {"password": "tr0ub4dor"}}}', "tr0ub4dor"),
        (f'{{"private_key": "-----BEGIN KEY-----\\n{KEY_LINE}\\n"}}', KEY_LINE),
        (f"-----BEGIN KEY-----\n{KEY_LINE}\n-----END KEY-----", KEY_LINE),
        ("Bearer tr0ub4dor", "tr0ub4dor"),
        ("tr0ub\r\n4dor", "tr0ub\n4dor"),
        ("tr0ub/4dor !", "tr0ub%2F4dor+%21"),
        ('tr0ub"4dor', 'tr0ub\\"4dor'),
    ],
)
def test_each_secret_inside_a_value_is_masked_on_its_own(value, secret):
    mask = Secrets(secrets_of_values([value])).mask
    assert mask(f"<{value}> <{secret}>") == "<[secret]> <[secret]>"


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        ("postgres://shop_admin:tr0ub4dor@db.example.com/shop", "shop_admin db.example.com"),
        ("postgres://postgres:postgres@db/shop", "django.db.backends.postgresql"),
        ("postgresql://app:postgres@db/shop", "django.db.backends.postgresql"),
        ("postgres://shop_reporting_user@db/shop", "shop_reporting_user"),
        ("https://example.com/?sort_key=created_at&auth=disabled", "created_at disabled"),
        ("postgres://shop_app1@db/shop", "shop_app1"),
        ("ssh://deployer@example.com/r", "deployer"),
        ("https://example.com:8443/releases@v1", "example.com 8443/releases"),
        ("host=db sslmode=verify-full sslkey=/etc/db.key", "verify-full /etc/db.key"),
        (f"-----BEGIN KEY-----\n{KEY_LINE}", "-----BEGIN KEY-----"),
    ],
)
def test_the_other_parts_of_a_value_stay_plain(value, plain):
    assert Secrets(secrets_of_values([value])).mask(plain) == plain


def test_a_long_path_holds_no_secret():
    assert secrets_in("/home/alice/projects/company/backend") == []
