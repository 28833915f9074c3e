"""Real programs in a real sandbox."""

import asyncio
import shutil
import socket
import tempfile
from base64 import b64encode

import certifi
import pytest

from bot.problem import Problem
from bot.workspace.proxy import upstream as trust
from tests.bot.workspace.configured import call
from tests.bot.workspace.fixtures import sh
from tests.bot.workspace.proxy.servers import ADDRESS


def needs(program):
    found = shutil.which(program, path="/usr/local/bin:/usr/bin")
    return pytest.mark.skipif(not found, reason=f"needs {program} under /usr")


pytestmark = needs("curl")


@pytest.fixture
async def with_index(configured, serve, certificate):
    """An index behind TLS, and a sandbox whose proxy lets it reach nothing else."""
    index = serve(certificate)
    index.url = index.url.replace(ADDRESS, "index.example.com")
    return index, await configured(
        allow_hosts=["index.example.com"],
        names={"index.example.com": ADDRESS},
        variables={"REQUESTS_CA_BUNDLE": str(certificate)},
    )


async def test_curl_git_and_python_trust_the_operators_authority_and_never_see_its_key(with_index):
    index, workspace = with_index
    index.pages["/repo/info/refs?service=git-upload-pack"] = b"a" * 40 + b"\trefs/heads/main\n"
    index.pages["/repo/HEAD"] = b"ref: refs/heads/main\n"
    script = f"""
        curl -sS {index.url}; echo
        python3 -c 'import urllib.request as u; print(u.urlopen("{index.url}").read().decode())'
        git ls-remote --heads {index.url}/repo | cut -f2
        grep -c PRIVATE $SSL_CERT_FILE || true
    """
    assert (await sh(workspace, script)).split() == ["hello", "hello", "refs/heads/main", "0"]


async def test_without_the_bundle_an_unknown_authority_is_not_trusted(
    configured, serve, certificate
):
    site = serve(certificate)
    workspace = await configured(allow_hosts=[site.host])
    assert await sh(workspace, f"curl -s {site.url} || echo $?") == "60"


async def test_a_missing_bundle_is_named(configured, tmp_path):
    with pytest.raises(Problem, match=r"Cannot read SSL_CERT_FILE.*unset it"):
        await configured(variables={"SSL_CERT_FILE": str(tmp_path / "none")})


@pytest.mark.parametrize("tunnel", ["", "--proxytunnel"])
async def test_large_bodies_pass_both_ways(configured, site, tunnel):
    workspace = await configured(allow_hosts=[site.host])
    script = f"""
        head -c 5000000 /dev/urandom > sent
        curl -sS {tunnel} --data-binary @sent {site.url} | cmp - sent
    """
    await sh(workspace, script)


async def test_a_pending_host_is_answered_at_once_and_works_once_allowed(configured, site):
    verdicts = {"new.example.com": "pending"}

    async def permit(host):
        return verdicts[host]

    site.pages["http://new.example.com/"] = b"welcome"
    workspace = await configured(permit=permit, variables={"http_proxy": site.url})
    command = "curl -sS https://new.example.com || curl -sS https://NEW.example.com"
    result = await call(workspace, "bash", command=command)
    assert not result.ok
    assert result.content.count("[Network: approval to reach new.example.com is pending") == 1
    assert site.requests == []

    verdicts["new.example.com"] = "allow"
    result = await call(workspace, "bash", command="curl -sS http://new.example.com")
    assert result.content == "welcome"


async def test_notes_are_masked_and_few_and_come_with_any_tools_result(configured):
    workspace = await configured()
    await sh(workspace, "curl -s 'http://hunter2-hunter2.n[1-30].example.com' > /dev/null")
    result = await call(workspace, "read", secrets=["hunter2-hunter2"], path="missing")
    assert "access to [secret].n1.example.com is denied" in result.content
    assert result.content.count("[Network:") == 10
    assert result.content.endswith("[More notes were left out.]")


async def test_a_private_host_that_is_not_listed_is_refused(configured, site, serve):
    workspace = await configured(allow_hosts=[serve().host])
    result = await call(workspace, "bash", command=f"curl -sSp {site.url}")
    assert f"{site.host} is refused, because its address is private" in result.content
    assert site.requests == []


async def test_even_an_allowed_host_cannot_be_reached_directly(configured, site):
    workspace = await configured(allow_hosts=[ADDRESS])
    assert await sh(workspace, f"curl -s --noproxy '*' {site.url} || echo $?") == "7"
    assert site.requests == []


@pytest.mark.parametrize("tls", [False, True])
async def test_the_upstream_proxy_gets_credentials_that_the_sandbox_never_sees(
    configured, serve, certificate, tls
):
    proxy = serve(certificate if tls else None)
    proxy.tunnels_to = serve(certificate)
    proxy.pages["http://packages.example.com/"] = b"plain"
    url = proxy.url.replace("//", "//me:hunter%402@")
    proxies = {"HTTPS_PROXY": url, "HTTP_PROXY": url}
    variables = proxies | {"SSL_CERT_FILE": str(certificate)}
    workspace = await configured(allow_hosts=["*.example.com"], variables=variables, env=proxies)

    script = "curl -sS https://packages.example.com http://packages.example.com"
    assert await sh(workspace, script) == "helloplain"
    login = f"Basic {b64encode(b'me:hunter@2').decode()}"
    assert [(line, seen["Proxy-Authorization"]) for line, seen in proxy.requests] == [
        ("CONNECT packages.example.com:443", login),
        ("GET http://packages.example.com/", login),
    ]
    assert "hunter" not in await sh(workspace, "env; cat /proc/1/environ")


@needs("pkill")
async def test_the_relay_survives_the_killing_of_every_python(configured, site):
    workspace = await configured(allow_hosts=[site.host])
    await sh(workspace, "pkill -KILL python || true")
    assert await sh(workspace, f"curl -sS {site.url}") == "hello"


async def test_connections_beyond_the_limit_are_turned_away(configured):
    workspace = await configured()
    script = """
        import os, select, socket
        proxy = ("127.0.0.1", int(os.environ["HTTP_PROXY"].rpartition(":")[2]))
        clients = [socket.create_connection(proxy) for _ in range(129)]
        answered, _, _ = select.select(clients, [], [])
        print(answered[0].recv(12).decode())
    """
    assert await sh(workspace, f"python3 -c 'if True:{script}'") == "HTTP/1.1 503"
    assert "at most 128 connections" in workspace.take_notes()[0]


async def test_closing_ends_the_proxys_connections_and_tasks(configured):
    with socket.create_server((ADDRESS, 0)) as server:
        host = f"{ADDRESS}:{server.getsockname()[1]}"
        workspace = await configured(allow_hosts=[host])
        tasks = asyncio.all_tasks()
        script = f"""
            exec 3<> /dev/tcp/127.0.0.1/${{HTTP_PROXY##*:}}
            printf 'CONNECT {host} HTTP/1.0\\r\\n\\r\\n' >&3
            read <&3; sleep 600 &
        """
        await sh(workspace, script)
        await workspace.close()
        assert asyncio.all_tasks() <= tasks
        with server.accept()[0] as connection:
            assert connection.recv(1) == b""


async def test_a_long_temporary_folder_works_and_is_left_empty(
    configured, site, tmp_path, monkeypatch
):
    (folder := tmp_path / ("long" * 40)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    workspace = await configured(allow_hosts=[site.host])
    assert await sh(workspace, f"curl -sS {site.url}") == "hello"
    assert list(folder.iterdir()) == []


def test_a_host_with_only_public_authorities_gets_no_bundle(monkeypatch):
    monkeypatch.setattr(trust, "_SYSTEM_BUNDLES", [certifi.where()])
    assert trust.certificate_bundle({}) is None


async def test_a_repository_can_name_a_bundle_of_its_own_but_not_pass_on_the_hosts_path(
    configured, certificate
):
    hosts = {"SSL_CERT_FILE": str(certificate)}
    workspace = await configured(variables=hosts, env=hosts | {"PIP_CERT": "/workspace/own.pem"})
    assert await sh(workspace, "test -s $SSL_CERT_FILE; echo $PIP_CERT") == "/workspace/own.pem"
