"""Records the facts that the agent proposes to remember, and renders the posts that ask."""

from bot.branches.branch import Branch
from bot.branches.memory_store import MemoryStore
from bot.branches.setup_proposals import settings_of
from bot.coding.memory import checked_fact
from bot.problem import Problem
from bot.render.memory import describe_audience, proposed_fact_blocks
from bot.render.page import Button, Page
from bot.render.posts import as_pages
from bot.render.text.blocks import Dialect
from bot.render.text.paging import paginate
from bot.sessions.entries import Record

_MOST_PROPOSALS = 3  # in one run
_PROPOSED = "Proposed. It is kept only if a maintainer confirms it, after your answer."


class FactProposed(Record):
    """Records a fact that the agent has proposed. A Remember button names this entry."""

    kind = "fact_proposed"
    run: str
    text: str


class FactConfirmed(Record):
    """Records that a proposal was kept, so that its button cannot bring back a forgotten fact."""

    kind = "fact_confirmed"
    proposal: str
    number: int


def propose_fact(branch: Branch, run: str, text: str) -> str:
    """Record a proposal from the sandbox, and return what `forkbot remember` prints."""
    text = checked_fact(text, branch.secrets)
    name, repo = settings_of(branch)
    memory = MemoryStore(branch.services.data_dir, name, repo.url).read()
    if known := next((fact for fact in memory.facts if fact.text == text), None):
        return f"That is already fact {known.number}."
    memory.require_room(text)
    earlier = _proposals_of(branch, run).values()
    if text not in earlier:
        if len(earlier) >= _MOST_PROPOSALS:
            raise Problem(f"One run may propose {_MOST_PROPOSALS} facts, so this one is left out.")
        branch.record(FactProposed(run=run, text=text))
    return _PROPOSED


def proposed_fact_pages(branch: Branch, run: str, dialect: Dialect) -> list[Page]:
    """Return the posts that ask about the facts that a run has proposed, one for each."""
    pages, repo = [], branch.repo
    for entry, text in _proposals_of(branch, run).items():
        audience = describe_audience(branch.target.repo or "", repo.channels if repo else ())
        blocks = proposed_fact_blocks(text, audience, branch.secrets.mask)
        button = Button("Remember", f"remember:{entry}")
        pages += as_pages(paginate(blocks, dialect), buttons=(button,))
    return pages


def _proposals_of(branch: Branch, run: str) -> dict[str, str]:
    """Return the texts that a run has proposed, by entry id."""
    return {key: each.text for key, each in branch.own(FactProposed).items() if each.run == run}
