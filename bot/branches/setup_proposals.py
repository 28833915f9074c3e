"""Takes in proposals for a repository's commands and hosts, and adopts one that was tried."""

from functools import partial

from bot.branches.adopted_setups import AdoptedSetup, AdoptedSetupUsed
from bot.branches.branch import Branch
from bot.branches.grants import permit
from bot.branches.push import note_for_model
from bot.branches.settings import RepoSettings
from bot.coding.setup_proposals import (
    COMMAND_KEYS,
    CommandKey,
    SetupProposal,
    TrialResult,
    checked_proposal,
)
from bot.git_urls import public_url
from bot.problem import Problem
from bot.sessions.entries import Record
from bot.workspace.api import ProposeSetup, Workspaces
from bot.workspace.settings import is_listed

_PROPOSED = (
    "Proposed. End your answer now: forkbot then tries this in a fresh sandbox on the default "
    "branch, and shows the result in the thread. Nothing changes until a maintainer adopts it."
)


class SetupProposed(Record):
    """Records a proposal that waits for its run to finish, or for its hosts to be allowed."""

    kind = "setup_proposed"
    run: str | None
    proposal: SetupProposal


class SetupTried(Record):
    """Records the trial of a proposal. An Adopt button names this entry."""

    kind = "setup_tried"
    work: str
    """The job that it was tried for."""
    url: str
    proposal: SetupProposal
    """Without the commands that the settings overrode, since those were not tried."""
    settings: dict[CommandKey, str]
    """The commands that the settings had at the time, with their secrets masked."""
    result: TrialResult


def settings_of(branch: Branch) -> tuple[str, RepoSettings]:
    """Return the name of the branch's repository and the operator's own table for it."""
    name, base = branch.target.repo or "", branch.base
    repo = branch.services.repos.get(name)
    if repo is None or (base and base.url != public_url(repo.url)):
        raise Problem("This thread's repository is no longer in the settings. Start a new thread.")
    return name, repo


def masked_commands(branch: Branch) -> dict[CommandKey, str]:
    """Return the commands that the operator's settings have for the branch's repository."""
    _, repo = settings_of(branch)
    return {key: branch.secrets.mask(command) for key, command in repo.commands.items()}


async def suggested_proposal(workspaces: Workspaces, url: str) -> SetupProposal:
    """Return what the manifests on a repository's default branch suggest. It may be empty."""
    from bot.coding.suggestions import suggest_commands  # an idle bot does without it

    commit = (await workspaces.fetch_or_reuse(url, None)).start.commit
    found = await suggest_commands(partial(workspaces.look_in_commit, url, commit))
    return SetupProposal(setup=found.setup, check=found.check, is_suggested=True)


async def describe_suggestion(branch: Branch) -> str:
    """Return what `forkbot suggest-setup` prints."""
    name, repo = settings_of(branch)
    services = branch.services
    suggested = await suggested_proposal(services.workspaces, repo.url)
    adopted = services.setups.find(name, repo.url)
    sections = {
        "The manifests suggest": _lines(suggested) or ["nothing"],
        "Adopted now, which a new proposal replaces whole": adopted and _lines(adopted.proposal),
        "Set in forkbot.toml, which wins": [f"{k}: {v}" for k, v in repo.commands.items()],
    }
    texts = ("\n".join([f"{title}:", *lines]) for title, lines in sections.items() if lines)
    return branch.secrets.mask("\n\n".join(texts))


def _lines(proposal: SetupProposal) -> list[str]:
    lines = [f"{key}: {command}" for key, command in proposal.commands.items()]
    return lines + [f"host: {host}" for host in proposal.hosts]


def record_proposal(branch: Branch, run: str, offer: ProposeSetup) -> str:
    """Record a proposal from the sandbox, and return what `forkbot propose-setup` prints."""
    commands = {key: getattr(offer, key).strip() or None for key in COMMAND_KEYS}
    proposal = SetupProposal(**commands, hosts=offer.hosts)
    if not proposal.commands:
        raise Problem("Give at least one of --setup, --start and --check.")
    usable = usable_part(branch, proposal)
    branch.record(SetupProposed(run=run, proposal=usable))
    overridden = (key for key in proposal.commands if key not in usable.commands)
    notes = [f"forkbot.toml sets `{key}`, so yours is left out." for key in overridden]
    return " ".join([*notes, _PROPOSED])


def usable_part(branch: Branch, proposal: SetupProposal) -> SetupProposal:
    """Return a proposal without what the settings have, or raise a `Problem` if it is unfit."""
    _, repo = settings_of(branch)
    listed = [*repo.allow_hosts, *branch.services.workspaces.sandbox_facts.listed_hosts]
    hosts = tuple(host for host in proposal.hosts if not is_listed(host, listed, whole=True))
    usable = proposal.model_copy(update={**dict.fromkeys(repo.commands), "hosts": hosts})
    if not usable.commands:
        keys = " and ".join(f"`{key}`" for key in proposal.commands)
        raise Problem(f"forkbot.toml sets {keys} and wins, so there is nothing to try.")
    variables = [] if proposal.is_suggested else [*repo.env, *repo.setup_env]  # `CI` may be one
    return checked_proposal(usable, branch.secrets, variables)


async def hosts_to_allow(branch: Branch, proposal: SetupProposal) -> list[str]:
    """Return the hosts of a proposal that the branch's own sandbox may not reach."""
    if (base := branch.base) is None:
        return [*proposal.hosts]
    verdicts = {host: await permit(branch, base, host, may_ask=False) for host in proposal.hosts}
    return [host for host, verdict in verdicts.items() if verdict != "allow"]


async def adopt(branch: Branch, tried: SetupTried, by: str) -> None:
    """Make a tried proposal the one with which the repository's later sessions begin."""
    name, repo = settings_of(branch)
    if public_url(repo.url) != tried.url:
        raise Problem(f"`{name}` has had another address since this trial. Use `!setup` again.")
    if masked_commands(branch) != tried.settings:
        raise Problem("The commands in forkbot.toml have changed since. Use `!setup` again.")
    proposal = usable_part(branch, tried.proposal)  # the settings may have gained a secret since
    await branch.services.setups.save(
        AdoptedSetup(repo=name, url=tried.url, proposal=proposal, by=by)
    )


def use_check_here(branch: Branch, proposal: SetupProposal) -> bool:
    """Give a session that has begun an adopted check, and return whether it has it now.

    Its files stay as they are. So does its sandbox, which rules out a check with other services.
    """
    used = branch.log.tree.everything.latest(AdoptedSetupUsed)
    before = used.proposal if used else SetupProposal()
    if not (branch.base and proposal.check) or proposal.start != before.start:
        return False
    if proposal.check != before.check:
        setup = f" If it lacks something here, run: {proposal.setup}" if proposal.setup else ""
        note = (
            f"The project's check is now `{proposal.check}`. I run it in a copy of your files "
            f"after an answer that changed any.{setup}"
        )
        with branch.log.together():
            now = before.model_copy(update={"check": proposal.check})
            branch.record(AdoptedSetupUsed(proposal=now))
            note_for_model(branch, note)
    return True
