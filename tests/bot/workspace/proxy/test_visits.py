"""What the proxy of `doctor --repo` decides. Nothing here connects or asks a name server."""

from ipaddress import ip_address

import pytest

from bot.workspace.proxy.hosts import ProxyRefusal, ProxyTarget
from bot.workspace.proxy.rules import ProxyRules, Visit, deny_everything
from bot.workspace.proxy.upstream import UpstreamProxies

TARGET = ProxyTarget("packages.example.com", 443)
PUBLIC, PRIVATE, LINK_LOCAL = "93.184.216.34", "10.1.2.3", "169.254.1.1"


def trial(*answers, allow_unlisted):
    """Return the trial's rules, and the look-up's answers that are still unused."""
    unused = [ip_address(answer) for answer in answers]

    async def resolve(name):
        return [unused.pop(0)]

    return ProxyRules([], deny_everything, UpstreamProxies(), resolve, allow_unlisted), unused


async def test_an_unlisted_host_is_refused_and_named_without_a_look_up():
    rules, unused = trial(PUBLIC, allow_unlisted=False)
    with pytest.raises(ProxyRefusal):
        await rules.admit(visit := Visit(TARGET), tunnel=True)
    assert visit == Visit(TARGET, "refused", needs_listing=True) and unused


@pytest.mark.parametrize("address", [PUBLIC, PRIVATE])
async def test_the_flag_lets_it_through_to_the_address_that_was_checked(address):
    rules, _ = trial(address, LINK_LOCAL, allow_unlisted=True)
    assert await rules.admit(visit := Visit(TARGET), tunnel=True) == [ip_address(address)]
    await rules.recheck(TARGET)  # as the proxy does while a connection is open
    assert visit == Visit(TARGET, "reached", needs_listing=True)


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize(
    "address", [LINK_LOCAL, "fe80::1", "::ffff:a9fe:101", "64:ff9b::a9fe:101", "fd00:ec2::254"]
)
async def test_a_link_local_or_metadata_address_stays_refused_and_is_not_offered(address, by_name):
    rules, _ = trial(address, address, allow_unlisted=True)
    target = TARGET if by_name else ProxyTarget(address, 80)
    with pytest.raises(ProxyRefusal):
        await rules.admit(visit := Visit(target), tunnel=True)
    assert visit == Visit(target, "refused", needs_listing=False)
