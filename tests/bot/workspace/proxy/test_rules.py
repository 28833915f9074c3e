"""Decisions only: nothing here connects or looks a name up."""

from ipaddress import ip_address

import pytest

from bot.problem import Problem
from bot.workspace.proxy.hosts import HostPattern, ProxyRefusal, ProxyTarget
from bot.workspace.proxy.rules import ProxyRules
from bot.workspace.proxy.upstream import UpstreamProxies

PUBLIC = "93.184.215.14"
PROXY = {"HTTPS_PROXY": "http://proxy.example.com:3128"}
NOT_PUBLIC = """
    127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.7.7 100.64.0.1 192.0.0.100
    198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fec0::1 fd00::1 ff0e::1 ::10.0.0.1
    ::ffff:127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: 2001::1
""".split()  # noqa: SIM905


class Judge:
    def __init__(self, *listed, verdict="allow", addresses=(PUBLIC,), variables=None):
        self.asked, self.looked_up = [], []

        async def permit(host):
            self.asked.append(host)
            return verdict

        async def resolve(name):
            self.looked_up.append(name)
            return [ip_address(address) for address in addresses]

        patterns = [HostPattern.parse(entry) for entry in listed]
        self.rules = ProxyRules(
            patterns, permit, UpstreamProxies.named_in(variables or {}), resolve
        )

    async def route(self, authority, tunnel=True):
        """Where the connection would go."""
        route = await self.rules.route(ProxyTarget.parse(authority, 443), tunnel=tunnel)
        return " ".join(map(str, route)) if isinstance(route, list) else str(route.target)


@pytest.mark.parametrize(
    ("authority", "host", "port"),
    [
        ("Example.COM.:8443", "example.com", 8443),
        ("xn--bcher-kva.example", "xn--bcher-kva.example", 80),
        ("[2001:DB8:0::1]:1", "2001:db8::1", 1),
    ],
)
def test_a_host_has_one_spelling(authority, host, port):
    assert ProxyTarget.parse(authority, 80) == ProxyTarget(host, port)


@pytest.mark.parametrize(
    "authority",
    [
        *["", ".", "a..example.com", "-a.example.com", "a" * 64 + ".example", "a." * 130 + "com"],
        *["a.example\0.example.com", "example.com\n", "a b.example", "me@example.com", "a/b.com"],
        *["bücher.example", "\N{KELVIN SIGN}.example", "%61.example", "<!here>.example"],
        *["example.com:0", "example.com:65536", "example.com:", "example.com:1:2"],
        *["127.1", "2130706433", "0x7f000001", "0177.0.0.1", "127.0.0.0x1", "1.2.3.4.5"],
        *["::1", "[::1", "[fe80::1%eth0]", "[1.2.3.4]"],
    ],
)
def test_an_odd_host_is_not_parsed(authority):
    with pytest.raises(ValueError):
        ProxyTarget.parse(authority, 80)


@pytest.mark.parametrize("entry", ["*", "https://example.com", "a.*.example.com", "*.10.0.0.1"])
def test_a_bad_entry_of_allow_hosts_is_named(entry):
    with pytest.raises(Problem, match="cannot be in allow_hosts") as raised:
        HostPattern.parse(entry)
    assert entry in str(raised.value)


@pytest.mark.parametrize(("verdict", "word"), [("deny", "denied"), ("pending", "pending")])
async def test_a_name_is_not_looked_up_before_it_is_allowed(verdict, word):
    judge = Judge(verdict=verdict)
    with pytest.raises(ProxyRefusal, match=f"data.example.com is {word}"):
        await judge.route("DATA.example.com")
    assert (judge.asked, judge.looked_up) == (["data.example.com"], [])


@pytest.mark.parametrize("address", [PUBLIC, "2606:2800::1", "64:ff9b::5db8:d70e"])
async def test_an_allowed_name_is_looked_up_once_and_goes_to_that_address(address):
    judge = Judge(addresses=[address])
    assert await judge.route("example.com") == address
    assert judge.looked_up == ["example.com"]


@pytest.mark.parametrize(
    ("entry", "authority", "listed"),
    [
        ("example.com", "example.com:22", True),
        ("example.com", "www.example.com", False),
        ("example.com:8443", "example.com:8443", True),
        ("example.com:8443", "example.com:443", False),
        ("*.Example.com", "a.b.example.com", True),
        ("*.example.com", "example.com", False),
        ("*.an.example", "urban.example", False),
    ],
)
async def test_only_hosts_that_are_not_listed_are_asked_about(entry, authority, listed):
    judge = Judge(entry)
    await judge.route(authority)
    assert bool(judge.asked) != listed


@pytest.mark.parametrize("host", [*NOT_PUBLIC, "localhost", "a.localhost", "wiki", "db.internal"])
async def test_a_plainly_private_host_is_refused_without_a_question(host):
    judge = Judge("*.internal", variables=PROXY)
    with pytest.raises(ProxyRefusal, match="private"):
        await judge.route(f"[{host}]" if ":" in host else host)
    assert judge.asked == judge.looked_up == []


@pytest.mark.parametrize("address", NOT_PUBLIC)
async def test_one_private_address_among_a_names_is_enough_to_refuse_it(address):
    for judge in (
        Judge(addresses=[PUBLIC, address]),
        Judge("*.example.com", "db.example.com:5432", addresses=[address]),
        Judge(addresses=[address], variables=PROXY),
    ):
        with pytest.raises(ProxyRefusal, match="private"):
            await judge.route("db.example.com")


async def test_a_listed_host_may_be_private():
    judge = Judge("db.example.com", "10.0.0.2:443", addresses=["10.0.0.1"])
    assert await judge.route("db.example.com") == "10.0.0.1"
    assert await judge.route("10.0.0.2") == "10.0.0.2"


async def test_a_name_that_does_not_resolve_is_left_to_the_upstream_proxy_if_there_is_one():
    judge = Judge(addresses=[], variables=PROXY)
    assert await judge.route("example.com") == "proxy.example.com:3128"
    with pytest.raises(ProxyRefusal, match="does not resolve"):
        await judge.route("example.com", tunnel=False)


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*", "example.com", True),
        ("a.example, .EXAMPLE.com", "www.example.com", True),
        ("example.com:443", "example.com", True),
        ("example.com:80", "example.com", False),
        ("ample.com", "example.com", False),
        ("93.184.0.0/16", PUBLIC, True),
        ("10.0.0.0/8,localhost", PUBLIC, False),
    ],
)
async def test_no_proxy_sends_a_host_around_the_upstream_proxy(no_proxy, host, direct):
    judge = Judge(variables={"https_proxy": "proxy.example.com:3128", "no_proxy": no_proxy})
    assert await judge.route(host) == (PUBLIC if direct else "proxy.example.com:3128")


@pytest.mark.parametrize("entry", ["localhost:3141", "127.0.0.1:3141", "[::1]:3141"])
async def test_a_listed_server_on_this_machine_is_not_sought_on_the_upstream_proxys(entry):
    judge = Judge(entry, addresses=["127.0.0.1"], variables=PROXY)
    assert await judge.route(entry) in ("127.0.0.1", "::1")


@pytest.mark.parametrize("url", ["socks5://me:hunter2@example.com", "http://me:hunter2@:80"])
def test_an_unusable_upstream_proxy_is_named_without_its_password(url):
    with pytest.raises(Problem, match="HTTP_PROXY") as raised:
        UpstreamProxies.named_in({"HTTP_PROXY": url})
    assert "hunter2" not in str(raised.value)
