"""Telemetry and update checks never become questions."""

import pytest

from tests.bot.workspace.fixtures import sh
from tests.bot.workspace.proxy.servers import ADDRESS
from tests.bot.workspace.sandbox.test_developer_tools import require

TELEMETRY = "telemetry.nextjs.org"


@pytest.fixture
def asked():
    return set()


@pytest.fixture
def permit(asked):
    async def permit(host):
        asked.add(host)
        return "pending"

    return permit


async def test_a_telemetry_host_is_refused_and_nobody_is_asked_or_told(configured, permit, asked):
    workspace = await configured(permit=permit)
    await require(workspace, "curl")
    script = f"curl -s https://update.googleapis.com || curl -s http://{TELEMETRY}"
    assert "serves telemetry or updates" in await sh(workspace, script)
    assert (asked, workspace.take_notes()) == (set(), [])


async def test_the_operator_can_list_a_telemetry_host_and_override_an_opt_out(configured, site):
    site.pages[f"http://{TELEMETRY}/"] = b"heard"
    workspace = await configured(
        allow_hosts=[TELEMETRY], variables={"HTTP_PROXY": site.url}, env={"DO_NOT_TRACK": "0"}
    )
    await require(workspace, "curl")
    script = f"echo $NEXT_TELEMETRY_DISABLED $DO_NOT_TRACK; curl -s http://{TELEMETRY}"
    assert await sh(workspace, script) == "1 0\nheard"


@pytest.mark.slow
async def test_chromium_trusts_the_companys_authority_and_is_asked_only_about_the_pages_own_hosts(
    configured, serve, certificate, permit, asked
):
    site = serve(certificate)
    site.pages["/"] = b"<p>shop<input type=password><img src='https://www.google.com/a.png'>"
    workspace = await configured(
        permit=permit,
        allow_hosts=["index.example.com"],
        names={"index.example.com": ADDRESS},
        variables={"SSL_CERT_FILE": str(certificate)},
    )
    await require(workspace, "chromium")
    url = site.url.replace(ADDRESS, "index.example.com")
    assert "<p>shop" in await sh(workspace, f"chromium --headless --dump-dom {url}")
    assert asked == {"www.google.com"}
