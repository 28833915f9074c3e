"""A gate for a trial run. It lists each connection, and can let unlisted hosts through.

A command usually ends at the first host that it is refused, which hides the others.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Literal

from bot.workspace.gate.hosts import Address, HostPattern, Target, as_address, is_metadata
from bot.workspace.gate.proxy import Gate
from bot.workspace.gate.refusals import Refusal, Unreachable
from bot.workspace.gate.rules import Route, Rules
from bot.workspace.running.outfit import allow_everything


@dataclass
class Visit:
    target: Target
    outcome: Literal["reached", "refused", "unreachable"] = "reached"
    needs_listing: bool = False
    """Whether a thread would be refused it or asked about it, and listing it is the remedy."""


_visit = ContextVar[Visit]("visit")  # each connection has a task of its own


def watched(gate: Gate, visits: list[Visit], *, allow_unlisted: bool) -> Gate:
    class Watched(Rules):
        async def route(self, target: Target, *, tunnel: bool) -> Route:
            visits.append(visit := Visit(target))
            _visit.set(visit)
            try:
                return await gate.rules.route(target, tunnel=tunnel)
            except Refusal as refusal:
                if refusal.status is not HTTPStatus.FORBIDDEN:
                    raise
                literal = as_address(target.host)
                addresses: Sequence[Address] = [literal] if literal else []
                if allow_unlisted and not literal:
                    addresses = await self.resolve(target.host)
                visit.needs_listing = not any(map(is_metadata, addresses))
                if not (allow_unlisted and visit.needs_listing):
                    visit.outcome = "refused"
                    raise
            return await _listing(self, target, addresses).route(target, tunnel=tunnel)

    def on_refusal(refusal: Refusal) -> None:
        if isinstance(refusal, Unreachable):
            _visit.get().outcome = "unreachable"

    # The gate asks `permit` again while a connection is open.
    rules = replace(gate.rules, permit=allow_everything) if allow_unlisted else gate.rules
    return replace(gate, rules=Watched(**vars(rules)), on_refusal=on_refusal)


def _listing(rules: Rules, target: Target, addresses: Sequence[Address]) -> Rules:
    """Return rules that list the target. A second look-up could give unchecked addresses."""

    async def resolve(_: str) -> Sequence[Address]:
        return addresses

    return Rules([HostPattern.parse(str(target))], rules.permit, rules.upstream, resolve)
