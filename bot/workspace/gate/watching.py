"""A gate that keeps a list of where its connections went."""

from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal

from bot.workspace.gate.hosts import Target
from bot.workspace.gate.proxy import Gate
from bot.workspace.gate.refusals import Refusal
from bot.workspace.gate.rules import Route, Rules


@dataclass
class Visit:
    target: Target
    outcome: Literal["reached", "refused", "unreachable"] = "reached"


_visit = ContextVar[Visit]("visit")  # each connection has a task of its own


def watched(gate: Gate, visits: list[Visit]) -> Gate:
    class Watched(Rules):
        async def route(self, target: Target, *, tunnel: bool) -> Route:
            visits.append(visit := Visit(target))
            _visit.set(visit)
            try:
                return await gate.rules.route(target, tunnel=tunnel)
            except Refusal as refusal:
                if refusal.status is HTTPStatus.FORBIDDEN:
                    visit.outcome = "refused"
                raise

    def note(refusal: str) -> None:
        if (visit := _visit.get(None)) and visit.outcome == "reached":
            visit.outcome = "unreachable"
        gate.note(refusal)

    return Gate(Watched(**vars(gate.rules)), note, gate.authorities)
