"""Real toolchains and a real browser, as the people in a thread meet them."""

import shutil
from io import BytesIO

import pytest
from PIL import Image

from tests.bot.workspace.proxy import indexes
from tests.bot.workspace.proxy.conftest import certificate, serve
from tests.bot.workspace.proxy.test_toolchains import INDEX, MAVEN
from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE, one_platform
from tests.standins.model import Call, Say

__all__ = ["certificate", "serve"]

pytestmark = pytest.mark.slow

DEV_SERVER = """
const page = require("fs").readFileSync("dist/index.html");
require("http").createServer((_, reply) => reply.end(page)).listen(5173, "localhost");
"""
PAGE = """<!doctype html><body style="background: #00f; color: #ff0; font: 200px sans-serif">
<form><input name="email"><input name="password" type="password"></form>
<script>document.body.append("Shop")</script>
"""


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name, path="/usr/bin")]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing} under /usr")


async def run(team, command):
    """Have the agent run a command in a new thread. Return the thread and what the model read."""
    team.model.script(Say(Call("bash", command=command, timeout=300)), Say("Done."))
    thread = await team.ask("go ahead")
    await team.chat.until(lambda: any("answer 1" in p.text for p in team.chat.posts(thread)), 300)
    return thread, team.model.requests[-1].results[-1]


@needs("mvn", "node")
@one_platform
async def test_maven_and_node_reach_an_allowed_host_behind_a_companys_proxy_and_authority(
    team, serve, certificate
):
    proxy = serve()
    proxy.tunnels_to = serve(certificate)
    proxy.tunnels_to.pages |= indexes.java(url := f"https://{INDEX}")
    team.bot.env |= {"SSL_CERT_FILE": str(certificate), "HTTPS_PROXY": proxy.url}
    team.bot.env |= {"NO_PROXY": "127.0.0.1,localhost"}
    await team.start(repos=f'{SHOP_TABLE}allow_hosts = ["{INDEX}"]')
    fetch = f"node -e 'fetch(\"{url}\").then((reply) => reply.text()).then(console.log)'"
    _, seen = await run(team, f"URL={url}\n{MAVEN}\n{fetch}\nNODE_OPTIONS= {fetch}")
    assert "installed\nhello\n" in seen and "Picked up" not in seen
    assert "tried to connect without the proxy" in seen


@needs("chromium", "node")
@one_platform
async def test_the_agent_posts_a_screenshot_of_a_dev_server_and_only_a_real_page_is_asked_about(
    team,
):
    (team.repo / "server.js").write_text(DEV_SERVER)
    (team.repo / "index.html").write_text(PAGE)
    git(team.repo, "add", ".")
    git(team.repo, "commit", "-m", "Add the web app")
    await team.start(repos=f'{SHOP_TABLE}setup = "mkdir dist && cp index.html dist"')
    script = """
        node server.js &
        until (: < /dev/tcp/localhost/5173) 2> /dev/null; do sleep 0.05; done
        chromium --headless --screenshot=/tmp/shop.png --window-size=800,600 http://localhost:5173
        forkbot send /tmp/shop.png
        chromium --headless --dump-dom https://docs.invalid
    """
    thread, seen = await run(team, script)

    question = await team.post(thread, "May the sandbox reach")
    assert "reach `docs.invalid`?" in question.text and seen.count("[Network:") == 1
    [picture] = await team.until(lambda: [p.files for p in team.chat.posts(thread) if p.files])
    image = Image.open(BytesIO(picture["shop.png"])).convert("RGB")
    pixels = {colour: count for count, colour in image.getcolors(800 * 600)}
    assert pixels[0, 0, 255] > 100_000 and pixels[255, 255, 0] > 5_000  # the page, and its letters
