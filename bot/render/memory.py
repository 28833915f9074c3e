"""Shows the facts in a repository's memory. Each is shown whole, as literal text."""

from collections.abc import Callable, Iterable, Sequence

from bot.coding.memory import Fact
from bot.render.text.blocks import Block, Code
from bot.render.text.markdown import parse_plain


def fact_blocks(
    lead: str, facts: Iterable[Fact], ending: str, mask: Callable[[str], str]
) -> list[Block]:
    """Show facts between two sentences, each with its number, its author and its date."""
    blocks = parse_plain(mask(lead))
    for fact in facts:
        source = "proposed by the agent and confirmed by" if fact.proposed else "from"
        label = f"Fact {fact.number}, {source} `{fact.by}` on {fact.time:%Y-%m-%d}:"
        blocks += [*parse_plain(mask(label)), Code(mask(fact.text))]
    return [*blocks, *parse_plain(mask(ending))]


def proposed_fact_blocks(text: str, audience: str, mask: Callable[[str], str]) -> list[Block]:
    """Show the text that the agent proposes, and who would see it."""
    return [
        *parse_plain("The agent proposes to remember this:"),
        Code(mask(text)),
        *parse_plain(mask(f"Nothing is kept until a maintainer confirms. {audience}")),
    ]


def describe_audience(repo: str, channels: Sequence[str]) -> str:
    """Say who sees a repository's memory. Its channels are not named, as some may be private."""
    where = (
        f"in each channel that `repos.{repo}.channels` lists"
        if channels
        else "in every channel and direct message that may use it"
    )
    return f"People and the model see the memory of `{repo}` {where}."
