"""The part of `forkbot chat`'s greeting that offers what a repository's manifests suggest."""

from contextlib import suppress

from bot.branches.services import Services
from bot.branches.setup_proposals import suggested_proposal
from bot.coding.setup_proposals import SetupProposal
from bot.problem import Problem
from bot.render.page import Button
from bot.render.setup_proposals import proposal_blocks
from bot.render.text.blocks import Block
from bot.render.text.markdown import parse_plain

TRY_AND_ADOPT = Button("Try and adopt", "!setup auto")
_LEAD = "This repository has no check, so I cannot prove a change. Its manifests suggest these."
_HOW = "To try them in a sandbox, and adopt them if they work, press Shift+Tab and then Enter."


class SetupOffer:
    """Offers a setup for one repository, for as long as that has no check and no adopted setup."""

    def __init__(self, services: Services, name: str) -> None:
        self._services = services
        self._name = name
        self._repo = services.repos[name]
        self._suggested = SetupProposal()

    async def load(self) -> None:
        """Read the manifests if an offer is wanted. That may take a first clone."""
        if self._is_wanted():
            with suppress(Problem):  # the first prompt reports it
                workspaces = self._services.workspaces
                self._suggested = await suggested_proposal(workspaces, self._repo.url)

    def blocks(self) -> list[Block]:
        """Return the offer, or nothing if there is none to make."""
        if not (self._suggested.check and self._is_wanted()):
            return []
        mask = self._services.secrets.mask
        commands = proposal_blocks(self._suggested, self._repo.commands, mask)
        return [*parse_plain(_LEAD), *commands, *parse_plain(_HOW)]

    def _is_wanted(self) -> bool:
        with suppress(Problem):
            adopted = self._services.setups.find(self._name, self._repo.url)
            return self._repo.check is None and adopted is None
        return False
