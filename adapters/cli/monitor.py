"""`/healthz` and `/metrics`. The event loop answers both, so a stuck loop answers neither."""

import logging
import os
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.registry import Collector

from adapters.cli.settings import MonitorSettings
from bot.problem import Problem
from bot.telemetry import Meter

log = logging.getLogger(__name__)
# aiohttp logs a traceback for each garbled request, and a port scanner sends many.
log.addFilter(
    lambda line: not (line.exc_info and isinstance(line.exc_info[1], HttpProcessingError))
)

_MEANINGS = {
    "acts": "Messages, clicks and commands that came in.",
    "runs": "Runs that ended.",
    "recoveries": "Work that was taken up again after a restart.",
    "platform_calls": "Requests to a chat platform.",
    "tokens": "Tokens of model requests.",
    "dollars": "The cost of model requests, estimates included.",
    "estimated_dollars": "The part of that cost which is an estimate.",
    "connected": "1 while the platform is connected.",
    "runs_going": "Runs at work.",
    "runs_waiting": "Runs that wait for their turn.",
    "sandboxes": "Sandboxes that are running.",
}


class _Figures(Collector):
    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def collect(self) -> Iterator[Metric]:
        counts, gauges = self._meter.counts, self._meter.gauges
        rows = [("counter", "_total", *key, value) for key, value in counts.items()]
        readings = [("gauge", "", *key, read()) for key, read in gauges.items()]
        families: dict[str, Metric] = {}
        for kind, suffix, name, labels, value in (*rows, *readings):
            if name not in families:
                families[name] = Metric(f"forkbot_{name}", _MEANINGS.get(name, name), kind)
            families[name].add_sample(f"forkbot_{name}{suffix}", dict(labels), value)
        yield from families.values()


@asynccontextmanager
async def monitoring(
    settings: MonitorSettings, meter: Meter, platforms: Sequence[str]
) -> AsyncIterator[None]:
    registry = CollectorRegistry()
    registry.register(_Figures(meter))
    ProcessCollector(registry=registry)

    def is_connected(platform: str) -> bool:
        read = meter.gauges.get(("connected", (("platform", platform),)))
        return bool(read and read())

    async def health(request: web.Request) -> web.Response:
        if missing := [name for name in platforms if not is_connected(name)]:
            return web.Response(status=503, text=f"not connected: {', '.join(missing)}\n")
        return web.Response(text="ok\n")

    async def metrics(request: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(registry), headers=headers)

    app = web.Application()
    app.add_routes([web.get("/healthz", health), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, logger=log, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await _listen(runner, settings)
        yield
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, settings: MonitorSettings) -> None:
    site = web.TCPSite(runner, settings.host, settings.port)
    try:
        await site.start()
    except (OSError, UnicodeError) as error:
        raise Problem(
            f"Cannot serve /healthz and /metrics at {site.name}: {_reason(error)}. "
            "Set another `monitor.port` or `monitor.host`."
        ) from None
    log.info("Serving /healthz and /metrics at %s.", site.name)


def _reason(error: OSError | UnicodeError) -> str:
    if isinstance(error, socket.gaierror | UnicodeError):
        return "there is no such host"
    return os.strerror(error.errno) if error.errno else "this machine has no such address"
