import asyncio
import re
import socket
from pathlib import Path
from typing import get_args

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

from adapters.cli.monitor import monitoring
from adapters.cli.settings import MonitorSettings
from bot.problem import Problem
from bot.telemetry import Counter, Gauge, Meter


@pytest.fixture
def meter():
    return Meter()


@pytest.fixture
async def client(meter, free_tcp_port):
    async with (
        monitoring(MonitorSettings(port=free_tcp_port), meter, ["slack", "discord"]),
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{free_tcp_port}", trust_env=False) as client,
    ):
        yield client


async def figures(client):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    return {(s.name, *s.labels.values()): (f.type, s.value) for f in families for s in f.samples}


async def test_health_names_the_platforms_that_are_not_connected(client, meter):
    async def health():
        response = await client.get("/healthz")
        return response.status_code, response.text

    assert await health() == (503, "not connected: slack, discord\n")
    state = {"discord": 0}
    meter.watch("connected", lambda: 1, platform="slack")
    meter.watch("connected", lambda: state["discord"], platform="discord")
    assert await health() == (503, "not connected: discord\n")
    state["discord"] = 1
    assert await health() == (200, "ok\n")


async def test_metrics_are_the_meters_and_the_processes_own(client, meter):
    going = [1, 2, 3]
    meter.count("runs", outcome="finished")
    meter.count("dollars", 0.25)
    meter.count("runs", outcome='odd "\n')
    meter.count("runs", outcome="finished")
    meter.watch("runs_going", lambda: len(going))
    going.pop()
    found = await figures(client)
    assert {key: value for key, value in found.items() if key[0].startswith("forkbot_")} == {
        ("forkbot_runs_total", "finished"): ("counter", 2),
        ("forkbot_runs_total", 'odd "\n'): ("counter", 1),
        ("forkbot_dollars_total",): ("counter", 0.25),
        ("forkbot_runs_going",): ("gauge", 2),
    }
    assert found["process_resident_memory_bytes",][1] > 10e6


async def test_the_manual_lists_every_metric(client, meter):
    for name in get_args(Counter):
        meter.count(name)
    for name in get_args(Gauge):
        meter.watch(name, lambda: 0)
    manual = (Path(__file__).parents[3] / "docs/operating.md").read_text()
    served = {name for name, *_ in await figures(client) if name.startswith("forkbot_")}
    assert served == set(re.findall(r"`(forkbot_\w+)`", manual))


async def test_a_request_that_makes_no_sense_leaves_nothing_in_the_log(client, caplog):
    reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
    writer.write(b"GET /healthz HTTP/1.1\r\nno header\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert (await client.get("/")).status_code == 404
    assert caplog.messages == []


async def test_a_port_that_is_taken_is_named_with_the_remedy(meter):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(
            Problem, match=rf"127.0.0.1:{port}: Address already in use.*monitor.port"
        ):
            async with monitoring(MonitorSettings(port=port), meter, []):
                pass


@pytest.mark.parametrize("table", [{"port": 0}, {"port": 65536}, {"port": True}, {"host": ""}])
def test_a_port_or_host_that_would_mean_any_is_refused(table):
    with pytest.raises(ValidationError):
        MonitorSettings(**table)
