"""The script that Node.js preloads leaves a program's own ways of connecting as they were."""

import pytest

from tests.bot.workspace.fixtures import sh
from tests.bot.workspace.proxy.servers import ADDRESS
from tests.bot.workspace.sandbox.test_developer_tools import require

pytestmark = pytest.mark.slow

INDEX = "index.example.com"
PRELUDE = """
const dns = require("dns"), http = require("http"), net = require("net");
const { once } = require("events"), { text } = require("stream/consumers");
const get = (url, options = {}) =>
  once(require(url.split(":")[0]).get(url, options), "response")
    .then(([reply]) => text(reply), (error) => error.code || error.message);
const own = http.createServer((_, reply) => reply.end("own")).listen(8000, "127.0.0.1").unref();
"""


@pytest.fixture
def node(configured):
    async def node(program, **config):
        workspace = await configured(allow_hosts=[INDEX], names={INDEX: ADDRESS}, **config)
        await require(workspace, "node")
        await workspace.write("main.js", f"{PRELUDE}(async () => {{{program}}})()".encode())
        return await sh(workspace, "node main.js")

    return node


async def test_a_refused_host_fails_as_on_a_machine_with_no_network(node):
    program = """
        for (const url of ["http://a.invalid", "https://a.invalid", "http://a.invalid:81"])
          console.log(await get(url));
    """
    assert (await node(program)).split() == ["ENOTFOUND"] * 3


async def test_a_programs_own_look_up_decides_and_the_proxy_serves_if_it_finds_no_dns(node, site):
    program = f"""
        const real = dns.lookup, remote = "{site.url.replace(ADDRESS, INDEX)}";
        const home = (_, options, done) => real("127.0.0.1", options, done);
        const socket = net.connect({{host: "a.invalid", port: 8000, lookup: home}});
        await once(socket, "connect");
        console.log(socket.remotePort);  // nock takes such a socket over, so it must be direct
        socket.destroy();
        console.log(await get("http://b.invalid", {{lookup: (_, o, done) => done(Error("no"))}}));
        console.log(await get(remote, {{lookup: (...all) => real(...all), agent: false}}));
        dns.lookup = home;
        console.log(await get("http://c.invalid:8000"));
    """
    assert (await node(program)).split() == ["8000", "no", "hello", "own"]


async def test_a_worker_and_a_program_that_replaces_the_functions_of_net_get_through(node, site):
    url = site.url.replace(ADDRESS, INDEX)
    program = f"""
        const code = 'fetch("{url}").then((reply) => reply.text()).then(console.log)';
        await once(new (require("worker_threads").Worker)(code, {{eval: true}}), "exit");
        net.connect = net.createServer = () => {{ throw Error("mocked") }};
        console.log(await get("{url}"));
    """
    assert (await node(program)).split() == ["hello", "hello"]


async def test_port_80_serves_a_keep_alive_agent_and_a_websocket(node, serve):
    proxy = serve()
    proxy.pages, proxy.tunnels_to = {f"http://{INDEX}/": b"plain"}, serve()
    program = f"""
        const agent = new http.Agent({{keepAlive: true, maxSockets: 1}});
        await once(net.connect(80, "{INDEX}").end().resume(), "close");  // a probe sends nothing
        console.log(...await Promise.all([1, 2, 3].map(() => get("http://{INDEX}", {{agent}}))));
        const headers = {{Connection: "Upgrade", Upgrade: "websocket"}};
        console.log(await get("http://{INDEX}", {{headers, agent: false}}));
    """
    printed = await node(program, variables={"HTTP_PROXY": proxy.url, "HTTPS_PROXY": proxy.url})
    assert printed.splitlines() == ["plain plain plain", "hello"]
    [(_, headers)] = proxy.tunnels_to.requests
    assert headers["Upgrade"] == "websocket"


async def test_the_model_is_told_how_to_start_node_with_permissions(configured):
    workspace = await configured()
    await require(workspace, "node")
    script = """
        flag=$(node --help | grep -oE -m1 -e '--(experimental-)?permission') || exit 0
        node --no-warnings $flag {} -p '"ran"' || echo stopped
    """
    if not (await sh(workspace, script.format(""))).endswith("stopped"):
        pytest.skip("this Node.js has no permissions, or exempts the script")
    [note] = workspace.take_notes()
    assert await sh(workspace, script.format(note.split("`")[1])) == "ran"
