import re
from pathlib import Path

import pytest

from adapters.cli.settings import load
from bot.branches.settings import with_forge_channel_on
from bot.problem import Problem

MANUAL = Path(__file__).parents[3] / "docs/reference/forge-triggers.md"
SHOP = '[repos.shop]\nurl = "https://github.com/acme/shop"\n'
CHANNEL = 'forge_channel = "C1"\n'


@pytest.fixture
def read(tmp_path):
    def read(toml):
        (tmp_path / "forkbot.toml").write_text(toml)
        return load(tmp_path / "forkbot.toml").repos

    return read


def test_only_the_platform_of_a_named_channel_polls(read):
    example = re.search(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    web = '[repos.web]\nurl = "git@github.com:acme/web.git"\nforge_channel = 12\nchannels = 12\n'
    repos = read(f'{example}{web}[repos.docs]\nurl = "https://github.com/acme/docs"')
    polled = [with_forge_channel_on(name, repos) for name in ("slack", "discord", "terminal")]
    assert polled == [["shop"], ["web"], []]


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        (f'{SHOP}forge_channel = "#dev"', "not a channel's id"),
        (f'{SHOP}forge_channel = "D1"', "not a channel's id"),
        (f'{SHOP}{CHANNEL}channels = ["C2"]', "one of the repository's `channels`"),
        (f"{SHOP}review_new_pulls = true", "`review_new_pulls` needs a `forge_channel`"),
        (f"{SHOP}{CHANNEL}forge_runs_per_day = 0", "forge_runs_per_day"),
        (f'[repos.shop]\nurl = "https://git.example.com/a/b"\n{CHANNEL}', "on no forge"),
        (f'{SHOP}{CHANNEL}[repos.api]\nurl = "git@github.com:Acme/shop"\n{CHANNEL}', "only one"),
    ],
)
def test_a_mistake_is_named(read, toml, cause):
    with pytest.raises(Problem, match=cause):
        read(toml)
