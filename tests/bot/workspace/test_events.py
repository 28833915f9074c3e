"""Notices and questions on their way to the bot, and the answers on their way back."""

import asyncio
from contextlib import suppress

import anyio
import pytest

from bot.branches.workspace_events import subscribed
from bot.problem import Problem
from bot.workspace.api import HostIsPrivate, MoreHostsRefused, Owner, Propose, SandboxTrouble
from bot.workspace.events import BotLink, EventQueue
from bot.workspace.proxy.hosts import PrivateAddress, ProxyTarget


class Service(EventQueue):
    """The part of `Workspaces` that a subscriber uses."""

    events = EventQueue.subscribe


@pytest.fixture
def service():
    return Service()


@pytest.fixture
def bot(service):
    return BotLink(service, Owner("session", "trunk"))


def collecting(service, notices):
    return subscribed(service, lambda owner, notice: notices.append(notice), None)


async def test_a_notice_is_handled_before_its_operation_ends_even_if_that_is_cancelled(
    service, bot
):
    notices = []
    async with collecting(service, notices):
        async with bot.delivering():
            bot.notify(SandboxTrouble("one"))
        assert notices == [SandboxTrouble("one")]
        with anyio.CancelScope() as scope:
            async with bot.delivering():
                bot.notify(SandboxTrouble("two"))
                scope.cancel()
                await anyio.sleep_forever()
        assert notices == [SandboxTrouble("one"), SandboxTrouble("two")]


async def test_a_notice_that_cannot_be_shown_holds_up_nothing(service, bot, caplog):
    async with subscribed(service, lambda owner, notice: 1 / 0, None):
        for _ in range(2):
            async with bot.delivering():
                bot.notify(SandboxTrouble("one"))
    assert caplog.text.count("could not be shown") == 2


async def test_without_a_subscriber_every_question_is_declined(bot):
    async with bot.delivering():
        bot.notify(SandboxTrouble("unseen"))
    assert (await bot.may_reach("example.com"), await bot.make_room()) == ("deny", False)
    with pytest.raises(Problem, match="Nobody is there"):
        await bot.call(Propose("Title", ""))


async def test_a_question_that_is_open_when_the_subscriber_leaves_is_declined(service, bot):
    verdicts = []

    async def ask():
        verdicts.append(await bot.may_reach("example.com"))

    async with anyio.create_task_group() as tasks, service.events() as events:
        tasks.start_soon(ask)
        await anext(events)
        await events.aclose()
    assert verdicts == ["deny"]


async def test_each_refused_host_is_reported_once_and_only_the_first_few(service, bot):
    notices, hosts = [], [f"db{number}.internal" for number in range(8)]
    async with collecting(service, notices), bot.delivering():
        for host in sorted(hosts * 2):
            bot.report_refusal(PrivateAddress(ProxyTarget(host, 443)))
    assert notices == [*(HostIsPrivate(host, False) for host in hosts[:5]), MoreHostsRefused()]


async def test_no_operation_waits_for_a_subscriber_whose_task_has_died(service, bot):
    def die(owner, notice):
        asyncio.current_task().cancel()  # as an interrupt does to every task
        raise asyncio.CancelledError

    with suppress(asyncio.CancelledError):
        async with subscribed(service, die, None):
            async with bot.delivering():
                bot.notify(SandboxTrouble("one"))
            answer = await bot.may_reach("example.com")
    assert answer == "deny"
