"""A gate for a trial run. It lists each connection, and lets unlisted hosts through.

A command usually ends at the first host that it is refused, which would hide the others.
"""

from contextvars import ContextVar
from dataclasses import dataclass, replace

from bot.workspace.gate.hosts import HostPattern, Target, as_address
from bot.workspace.gate.proxy import Gate
from bot.workspace.gate.refusals import PrivateAddress, Refusal, Unreachable
from bot.workspace.gate.rules import Route, Rules
from bot.workspace.running.outfit import Verdict


@dataclass
class Visit:
    target: Target
    needs_listing: bool = False
    """Whether a thread would be refused it, or asked about it."""
    blocked: bool = False
    """Whether the trial was refused it too, because its address is private."""
    unreachable: bool = False


_visit = ContextVar[Visit]("visit")  # each connection has a task of its own


def watched(gate: Gate, visits: list[Visit], *, allow_private: bool) -> Gate:
    async def permit(host: str) -> Verdict:
        if await gate.rules.permit(host) != "allow":
            _visit.get().needs_listing = True
        return "allow"

    lenient = replace(gate.rules, permit=permit)

    class Watched(Rules):
        async def route(self, target: Target, *, tunnel: bool) -> Route:
            visits.append(visit := Visit(target))
            _visit.set(visit)
            try:
                return await lenient.route(target, tunnel=tunnel)
            except PrivateAddress:
                visit.needs_listing = True
                visit.blocked = not allow_private or await _is_link_local(target, lenient)
                if visit.blocked:
                    raise
            listed = replace(lenient, allowed=[HostPattern.parse(str(target))])
            return await listed.route(target, tunnel=tunnel)

    def on_refusal(refusal: Refusal) -> None:
        if isinstance(refusal, Unreachable):
            _visit.get().unreachable = True

    return replace(gate, rules=Watched(**vars(lenient)), on_refusal=on_refusal)


async def _is_link_local(target: Target, rules: Rules) -> bool:
    """A cloud serves its machines' credentials at such an address."""
    literal = as_address(target.host)
    addresses = [literal] if literal else await rules.resolve(target.host)
    return any(address.is_link_local for address in addresses)
