"""Shows a proposal for a repository's commands and hosts, and what its trial has found.

People adopt what they read here, so every command and host is shown whole, as literal text.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from bot.coding.setup_proposals import COMMAND_KEYS, CommandKey, SetupProposal, TrialResult
from bot.phrases import paths_named, plain
from bot.render.text.blocks import Block, Code
from bot.render.text.markdown import parse_plain

_WORKED = {"setup": "worked", "start": "did not fail", "check": "passed"}


def proposal_blocks(
    proposal: SetupProposal,
    settings: Mapping[CommandKey, str],
    mask: Callable[[str], str],
    result: TrialResult | None = None,
) -> Iterator[Block]:
    """Show the commands that would run, each with its outcome if there is a `result`.

    `settings` has the commands of forkbot.toml, which win.
    """
    commands, has_failed = {**proposal.commands, **settings}, False
    for key in filter(commands.get, COMMAND_KEYS):
        label = f"`{key}` (forkbot.toml overrides it)" if key in settings else f"`{key}`"
        if result is None:
            line = label
        elif has_failed:
            line = f"{label} was not run"
        elif has_failed := key == result.failed:
            line = f"✗ {label} {'timed out' if result.timed_out else 'failed'}"
        else:
            line = f"✓ {label} {_WORKED[key]}"
        yield from parse_plain(f"{line}:")
        yield Code(mask(commands[key]))
    if proposal.is_suggested and proposal.setup and "setup" not in settings:
        yield from parse_plain("This `setup` is from the manifests, and may reach any public host.")
    if proposal.hosts:
        hosts = paths_named(proposal.hosts, len(proposal.hosts))
        yield from parse_plain(mask(f"Hosts that every thread may then reach: {hosts}."))


def trial_heading(repo: str, result: TrialResult) -> str:
    where = f"`{plain(result.git_branch)}` at `{result.commit[:12]}`"
    return f"I tried this setup for `{plain(repo)}` in a fresh sandbox, on {where}."


def describe_hosts_to_allow(hosts: Sequence[str]) -> str:
    """Return the question for the hosts that a trial needs."""
    return (
        f"May a trial reach {paths_named(hosts, len(hosts))}? "
        "It could then send anything in this repository there."
    )


def describe_adoption(by: str, repo: str, *, has_begun: bool, uses_check: bool) -> str:
    """Return what an adoption changes for later threads, and for the one that it was made in."""
    if not has_begun:
        here = "This thread uses it too, so write your task here."
    elif uses_check:
        here = "This thread keeps its files, and uses the check from now on."
    else:
        here = "This thread goes on as it began, so start a new one to use it."
    return f"{by} adopted this setup for new threads on `{plain(repo)}`. {here}"
