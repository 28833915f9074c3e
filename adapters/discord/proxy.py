"""Sends all traffic to Discord through `HTTPS_PROXY`, which discord.py does not read."""

from copy import copy
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import discord
from discord.http import HTTPClient


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names, unless `NO_PROXY` exempts the address."""
    proxy = getproxies().get("https")
    if not proxy or proxy_bypass(urlsplit(url).netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def connect_to(client: discord.Client, api_url: str) -> None:
    """Point a client at the REST API, and choose the proxy for that and for each socket."""
    discord.http.Route.BASE = api_url.rstrip("/")  # There is no setting, so it is process-wide.
    client.http.proxy = proxy_for(api_url)

    async def ws_connect(url: str, **options: Any) -> aiohttp.ClientWebSocketResponse:
        # discord.py has one proxy for both, but the gateway is in another domain.
        http = copy(client.http)
        http.proxy = proxy_for(url)
        return await HTTPClient.ws_connect(http, url, **options)

    client.http.ws_connect = ws_connect  # type: ignore[method-assign]


def network_advice(key: str, url: str) -> str:
    """Say what to check when the address under a key of the settings cannot be reached."""
    route = "the proxy in HTTPS_PROXY" if proxy_for(url) else "this machine's network"
    return f"Check {route}, and `{key}` under [discord]."
