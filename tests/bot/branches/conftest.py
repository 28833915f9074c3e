import pytest

from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from tests.scenarios.installed import SHOP, make_repo


@pytest.fixture
async def branches(tmp_path):
    make_repo(tmp_path / "shop", SHOP | {".gitignore": "build/\n*.log\n"})
    settings = tmp_path / "forkbot.toml"
    settings.write_text('data_dir = "data"\nmodel = "fake/offline"\n[repos.shop]\nurl = "shop"\n')
    async with open_branches(load(settings)) as branches:
        yield branches
