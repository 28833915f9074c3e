import asyncio
import re
import socket
import subprocess
import sys
from pathlib import Path
from typing import get_args

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

from adapters.cli.monitor import PrometheusMeter, monitoring
from adapters.cli.settings import MonitorSettings
from bot.problem import Problem
from bot.telemetry import CounterName, GaugeName


@pytest.fixture
def meter():
    return PrometheusMeter()


@pytest.fixture
async def client(meter, free_tcp_port):
    async with (
        monitoring(MonitorSettings(port=free_tcp_port), meter, ["slack", "discord"]),
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{free_tcp_port}", trust_env=False) as client,
    ):
        yield client


async def read_metrics(client):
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
    found = await read_metrics(client)
    assert {key: value for key, value in found.items() if key[0].startswith("forkbot_")} == {
        ("forkbot_runs_total", "finished"): ("counter", 2),
        ("forkbot_runs_total", 'odd "\n'): ("counter", 1),
        ("forkbot_dollars_total",): ("counter", 0.25),
        ("forkbot_runs_going",): ("gauge", 2),
    }
    assert found["process_resident_memory_bytes",][1] > 10e6


async def test_a_negative_amount_counts_as_nothing(client, meter):
    meter.count("dollars", 2)
    meter.count("dollars", -1)
    assert (await read_metrics(client))["forkbot_dollars_total",] == ("counter", 2)


def test_without_a_port_prometheus_client_is_not_loaded():
    program = """
import sys
from adapters.cli import serve
meter, _ = serve._create_monitor(serve.MonitorSettings(), [])
meter.count("runs", outcome="finished")
assert "prometheus_client" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


async def test_the_manual_lists_every_metric(client, meter):
    for name in get_args(CounterName):
        meter.count(name)
    for name in get_args(GaugeName):
        meter.watch(name, lambda: 0)
    manual = (Path(__file__).parents[3] / "docs/operating.md").read_text()
    served = {name for name, *_ in await read_metrics(client) if name.startswith("forkbot_")}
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
