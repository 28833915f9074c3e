"""What the bot answers a pod that says whatever suits it. The test plays the pod."""

from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

import pytest

from bot.branches.workspace_events import subscribed
from bot.problem import Problem
from bot.workspace.api import Owner, SandboxConfig, StartPoint, WorkspaceSpec
from bot.workspace.local import LocalWorkspaces
from bot.workspace.pods.link import PodLink
from bot.workspace.pods.protocol import ProxyClient, WorkspaceInBot
from bot.workspace.pods.rpc import ChannelBytes
from bot.workspace.pods.shipping import Shipper
from tests.bot.workspace.pods.peers import peers


class Pod:
    """`verdict` is its own on each host. `verdicts` are the thread's, and `asked` its questions."""

    def __init__(self, remote):
        self.remote, self.verdict, self.notes = remote, "allow", []
        self.verdicts, self.asked = {}, []

    async def permit(self, host):
        return self.verdict

    def note(self, text):
        self.notes.append(text)

    async def answer(self, owner, question):
        self.asked.append(question.host)
        return self.verdicts.get(question.host)

    async def status_of(self, url):
        async with self.remote.open(WorkspaceInBot.proxy, 1) as channel:
            stream = ChannelBytes(channel)
            await stream.send(f"GET {url} HTTP/1.1\r\nHost: any\r\n\r\n".encode())
            reply = await stream.receive()
            await stream.send_eof()
            await channel.result()
        return int(reply.split()[1])


@pytest.fixture
def linked(data_dir):
    async def resolve(name):
        return []

    @asynccontextmanager
    async def linked(variables, builds=False, **config):
        workspaces = LocalWorkspaces(data_dir, variables=variables, resolve=resolve)
        owner, start = Owner("session", "trunk"), StartPoint("a" * 40, "main")
        spec = WorkspaceSpec(owner, "trunk", "/none", start, config=SandboxConfig(**config))
        local = workspaces.open(spec)
        async with peers() as (bot, in_pod):
            handle = SimpleNamespace(numbers=count(1), peer=bot)
            link = PodLink(handle, workspaces, local, local.bot.may_reach, builds=builds)
            bot.expose(1, WorkspaceInBot, link)
            in_pod.expose(1, ProxyClient, pod := Pod(in_pod.remote(1)))
            pod.shipper = Shipper(workspaces, bot)
            async with subscribed(workspaces, lambda owner, notice: None, pod.answer):
                yield pod

    return linked


async def test_a_pod_can_narrow_the_hosts_that_it_reaches_and_never_widen_them(linked, serve):
    upstream, url = serve(), "http://new.example.com/"
    upstream.pages[url] = b"welcome"
    async with linked({"http_proxy": upstream.url}) as pod:
        for ours, its in (None, "allow"), ("pending", "allow"), ("allow", "deny"):
            pod.verdicts["new.example.com"], pod.verdict = ours, its
            assert await pod.status_of(url) == 403
        assert upstream.requests == [] and "is pending" in pod.notes[1]

        pod.verdict = "allow"
        assert await pod.status_of(url) == 200


async def test_only_the_bots_own_settings_open_a_private_host(linked, serve):
    listed, unlisted = serve(), serve()
    async with linked({}, allow_hosts=[listed.host]) as pod:
        pod.verdicts[unlisted.server_address[0]] = "allow"
        assert await pod.status_of(listed.url) == 200
        assert await pod.status_of(unlisted.url) == 403
    assert unlisted.requests == []


async def test_a_pod_asks_only_for_what_a_sandbox_could(linked):
    async with linked({}) as pod:
        for host in "", "@everyone", "A.example.com", "a.example.com:22", "*.example.com", "a\nb":
            with pytest.raises(Problem):
                await pod.remote.call(WorkspaceInBot.may_reach, host)
        assert await pod.remote.call(WorkspaceInBot.may_reach, "example.com") == "deny"
        assert pod.asked == ["example.com"]

        with pytest.raises(Problem, match="garbled"):
            async with pod.remote.open(WorkspaceInBot.environment) as channel:
                await channel.result()
        with pytest.raises(Problem, match="No workspace of this pod starts at that commit"):
            await pod.shipper.send_extras("/another/repository", "a" * 40)


async def test_a_pod_that_builds_an_environment_cannot_act_for_the_session_that_waits(linked):
    async with linked({}, builds=True) as pod:
        with pytest.raises(Problem, match="garbled"):
            await pod.remote.call(WorkspaceInBot.may_reach, "example.com")
        with pytest.raises(Problem, match="garbled"):
            await pod.remote.call(WorkspaceInBot.serve, b"{}")
