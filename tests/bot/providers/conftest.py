import tomllib
from dataclasses import replace

import httpx
import pytest

from bot.providers.catalog import Catalog
from bot.providers.settings import ModelSettings, ProviderSettings
from tests.bot.agent.scripted import Watched
from tests.standins.model import APIS, ModelStandin


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
async def server():
    async with ModelStandin() as standin:
        yield standin


@pytest.fixture
async def client():
    # Loopback needs no certificates, and loading them is most of the cost of a client.
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        yield client


@pytest.fixture
def connect(server, client):
    """Make an agent that reaches the stand-in through the catalog, and backs off quickly."""

    def connect(
        api,
        name="test/test-model",
        *,
        env=None,
        table=None,
        settings=None,
        thinking="default",
        cache_key="session-1",
        tuning=None,
        **options,
    ):
        given = tomllib.loads(server.settings(api))["providers"]["test"] | (table or {})
        tables = {name.partition("/")[0]: ProviderSettings(**given)}
        models = {name: ModelSettings(**settings or {})}
        catalog = Catalog(tables, env or server.env, client, models=models)
        model = catalog.find(name, thinking=thinking, cache_key=cache_key)
        server.models.add(model.vendor_name)
        provider = replace(model.provider, first_wait_seconds=0.0001, **tuning or {})
        return Watched(provider=provider, model=model.vendor_name, **options)

    return connect
