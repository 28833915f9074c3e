import re
from pathlib import Path

import pytest

from adapters.cli.settings import load
from bot.problem import Problem

MANUAL = Path(__file__).parents[3] / "docs/reference/watches.md"
SHOP = '[repos.shop]\nurl = "shop"\n'
WEB = '[repos.web]\nurl = "web"\n'
WATCH = '[[watch]]\nchannel = "C1"\nfrom = ["A1"]\nprompt = "Look."\n'


@pytest.fixture
def read(tmp_path):
    def read(toml):
        (tmp_path / "forkbot.toml").write_text(toml)
        return load(tmp_path / "forkbot.toml").settings

    return read


def test_the_example_in_the_manual_loads(read):
    example = re.search(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    [watch] = read(SHOP + example).watch
    assert (watch.key_in("KeyError in total"), watch.key_in("Deployed")) == ("", None)


def test_each_platform_gets_its_watches_and_ids_may_be_typed_as_numbers(read):
    settings = read(f'{SHOP}{WATCH}[[watch]]\nchannel = 12\nfrom = 34\nprompt = "Look."')
    [slack], [discord] = settings.watches_on("slack"), settings.watches_on("discord")
    assert (slack.apps, discord.apps, discord.per_day) == (("A1",), ("34",), 10)


def test_the_channels_own_repository_needs_no_name(read):
    assert read(f'{SHOP}{WEB}channels = ["C1"]\n{WATCH}').watch


@pytest.mark.parametrize(
    ("toml", "error"),
    [
        (SHOP + WATCH.replace("[[watch]]", "[watch]"), "in double brackets"),
        (SHOP + WATCH.replace("C1", "#alerts"), "`#alerts` is not a channel's id"),
        (SHOP + WATCH.replace("A1", "Sentry"), "`Sentry` is not an app's id"),
        (SHOP + WATCH.replace('"A1"', ""), "must list at least one app"),
        (SHOP + WATCH.replace("A1", "12"), "ids of different platforms"),
        (SHOP + WATCH.replace("from", "form"), "the nearest valid one is `from`"),
        (SHOP + WATCH + '[[watch]]\nchannel = "C2"', "watch.from (number 2): Field required"),
        (SHOP + WATCH.replace("Look.", " "), "must say what to do"),
        (SHOP + WATCH + 'match = "[FIRING"', "is no regular expression"),
        (SHOP + WATCH + "per_day = 0", "watch.per_day (number 1)"),
        (SHOP + WATCH + 'repo = "web"', "there is no repository `web`"),
        (SHOP + WEB + WATCH, "Name one in `repo`"),
        (f'{SHOP}channels = ["C2"]\n{WATCH}', "no repository may be used"),
        (f'{SHOP}channels = ["C2"]\n{WATCH}repo = "shop"', "not among the `channels` of `shop`"),
        (SHOP + WATCH + WATCH + 'match = "disk"', "in number 2, an earlier watch takes all"),
        ("[repos.shop]\n" + WATCH, "repos.shop.url: Field required"),
    ],
)
def test_a_mistake_is_named_at_the_start(read, toml, error):
    with pytest.raises(Problem, match=re.escape(error)):
        read(toml)


def test_a_webhooks_address_in_place_of_its_id_is_not_shown(read):
    with pytest.raises(Problem, match="not an app's id") as raised:
        read(SHOP + WATCH.replace("A1", "https://discord.com/api/webhooks/12/s3cret"))
    assert "s3cret" not in str(raised.value)
