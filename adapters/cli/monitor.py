"""Serves `/healthz` and `/metrics`. The event loop answers both, so a stuck loop answers neither.

`serve` imports this module only if `monitor.port` is set.
"""

import logging
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from adapters.cli.settings import MonitorSettings
from bot.problem import Problem
from bot.telemetry import CounterName, GaugeName, Meter

log = logging.getLogger(__name__)
# aiohttp logs a traceback for each garbled request, and a port scanner sends many.
log.addFilter(
    lambda line: not (line.exc_info and isinstance(line.exc_info[1], HttpProcessingError))
)

_HELP: dict[CounterName | GaugeName, str] = {
    "acts": "Messages, clicks and commands that came in.",
    "runs": "Runs that ended.",
    "recoveries": "Work that was taken up again after a restart.",
    "platform_calls": "Requests to a chat platform.",
    "tokens": "Tokens of model requests.",
    "dollars": "The cost of model requests, estimates included.",
    "estimated_dollars": "The part of that cost which is an estimate.",
    "connected": "1 while the platform is connected.",
    "pods": "Pods that are starting, warm or in use.",
    "runs_going": "Runs at work.",
    "runs_waiting": "Runs that wait for their turn.",
    "sandboxes": "Sandboxes that are running.",
}


class PrometheusMeter(Meter):
    """Keeps the metrics in a Prometheus registry. Each one is created at its first use."""

    def __init__(self) -> None:
        # Otherwise each counter would come with a `_created` series.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._counters: dict[CounterName, Counter] = {}
        self._gauges: dict[GaugeName, Gauge] = {}

    def count(self, name: CounterName, amount: float = 1, **labels: str) -> None:
        if (counter := self._counters.get(name)) is None:
            counter = Counter(name, _HELP[name], labels, "forkbot", registry=self.registry)
            self._counters[name] = counter
        # A counter raises for a negative amount, and a vendor's odd figure must not end a run.
        (counter.labels(**labels) if labels else counter).inc(max(amount, 0))

    def watch(self, name: GaugeName, read: Callable[[], float], **labels: str) -> None:
        if (gauge := self._gauges.get(name)) is None:
            gauge = Gauge(name, _HELP[name], labels, "forkbot", registry=self.registry)
            self._gauges[name] = gauge
        (gauge.labels(**labels) if labels else gauge).set_function(read)

    def is_connected(self, platform: str) -> bool:
        return bool(self.registry.get_sample_value("forkbot_connected", {"platform": platform}))


@asynccontextmanager
async def monitoring(
    settings: MonitorSettings, meter: PrometheusMeter, platforms: Sequence[str]
) -> AsyncIterator[None]:
    """Serve both endpoints during the block. The bot is healthy if all `platforms` are up."""

    async def health(request: web.Request) -> web.Response:
        if missing := [name for name in platforms if not meter.is_connected(name)]:
            return web.Response(status=503, text=f"not connected: {', '.join(missing)}\n")
        return web.Response(text="ok\n")

    async def metrics(request: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(meter.registry), headers=headers)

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
