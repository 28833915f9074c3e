import tomllib

import httpx
import pytest

from bot.forge.forges import Forges
from bot.forge.github.settings import GitHubSettings
from tests.standins.git import TOKEN
from tests.standins.github import GitHubStandin
from tests.standins.github.branches import empty_project, push


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return empty_project(tmp_path_factory.mktemp("project"))


@pytest.fixture
async def github(tmp_path, project):
    async with GitHubStandin(tmp_path) as github:
        github.host("acme/shop", project)
        yield github
    assert github.refused == []


@pytest.fixture
async def connect(github):
    def connect(token=TOKEN):
        return Forges(
            [GitHubSettings(**tomllib.loads(github.settings())["github"])],
            {"GITHUB_TOKEN": token or ""},
            client,
        )

    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        yield connect


@pytest.fixture
def forge(connect):
    return connect()


@pytest.fixture
def shop(github, forge):
    return forge.repository(github.repo.url)


@pytest.fixture
def number(github):
    """Of an open pull request."""
    push(github.repo, "fix")
    return github.add_pull("fix", "Mend the total", "It was off by one.")
