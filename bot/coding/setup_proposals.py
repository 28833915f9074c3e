"""Proposals for a repository's commands and hosts: what one may hold, and what the model is told.

A person adopts a proposal after reading it in a post, so it must be short and hide nothing.
"""

import re
from collections.abc import Iterable
from typing import Literal

from bot.agent.messages import Frozen
from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.settings import public_host_name

CommandKey = Literal["setup", "start", "check"]
COMMAND_KEYS: tuple[CommandKey, ...] = ("setup", "start", "check")

_LONGEST_COMMAND = 1000  # characters, which one post holds on every platform
_MOST_HOSTS = 10

INSTRUCTIONS = """\
Work out the commands that this repository's later threads need, and propose them.
- `setup` installs the dependencies, once, in a fresh clone of the default branch. Only the files \
in /workspace and the home folder remain of it: no variable, activated environment or process.
- `start` brings up services in the background whenever a sandbox starts. Most projects need none.
- `check` runs the tests, and exits with 0 only if they pass. It must not edit source files.
- The hosts are the public ones that those commands reach, such as a package registry.
Begin with `forkbot suggest-setup`, which prints what the manifests suggest and what is set now. \
Compare that with the README and the CI files, and run the commands here. Change no source file: \
the commands must work on the default branch as it is. Then run \
`forkbot propose-setup --setup COMMAND --start COMMAND --check COMMAND --host NAME`, without the \
options that are not needed, and end your answer. forkbot then tries them in a fresh sandbox, and \
a maintainer decides"""


class SetupProposal(Frozen):
    """Commands and hosts for a repository. It is stored, and never holds a secret."""

    setup: str | None = None
    start: str | None = None
    check: str | None = None
    hosts: tuple[str, ...] = ()
    """Public hosts that every sandbox may reach."""
    is_suggested: bool = False
    """Whether forkbot took the commands from the default branch's manifests, with no model.

    Such a `setup` may reach any public host, as the operator's own does.
    """

    @property
    def commands(self) -> dict[CommandKey, str]:
        """The commands that it has, in the order in which they run."""
        return {key: command for key in COMMAND_KEYS if (command := getattr(self, key))}


class TrialResult(Frozen):
    """What was observed when a proposal was tried. Its texts are masked, and it is stored."""

    commit: str
    git_branch: str
    failed: CommandKey | None = None
    """The command that failed. Those before it worked, and those after it were not run."""
    timed_out: bool = False
    """Whether the check failed by running out of time."""
    failure: str | None = None
    """The entry of the record with the failed command's lines."""
    refused: tuple[str, ...] = ()
    """The hosts that were asked for, and that nobody has allowed."""
    private: tuple[str, ...] = ()
    """The hosts that were refused for their private addresses."""
    notes: tuple[str, ...] = ()


def checked_proposal(
    proposal: SetupProposal, secrets: Secrets, variables: Iterable[str]
) -> SetupProposal:
    """Return a proposal with its hosts in canonical spelling, or raise a `Problem` that says why.

    `variables` are the names of the repository's secrets. No message quotes a secret.
    """
    texts = [*proposal.commands.values(), *proposal.hosts]
    if any(secrets.mask(text) != text for text in texts):
        raise Problem("A proposal cannot hold one of the operator's secrets.")
    if named := sorted({*variables} & {*re.findall(r"\w+", " ".join(texts))}):
        raise Problem(
            f"A proposal cannot name `{named[0]}`, which is one of the operator's secrets. "
            "A command that needs it belongs in forkbot.toml."
        )
    for key, command in proposal.commands.items():
        _require_showable(key, command)
    hosts = tuple(dict.fromkeys(map(public_host_name, proposal.hosts)))
    if len(hosts) > _MOST_HOSTS:
        raise Problem(f"A proposal may name {_MOST_HOSTS} hosts, and this one has {len(hosts)}.")
    return proposal.model_copy(update={"hosts": hosts})


def _require_showable(key: CommandKey, command: str) -> None:
    if len(command) > _LONGEST_COMMAND:
        raise Problem(
            f"`{key}` has {len(command):,} characters, and people can be shown "
            f"{_LONGEST_COMMAND:,}. A longer one belongs in a script in the repository."
        )
    if "```" in command or not command.replace("\n", "").isprintable():
        raise Problem(
            f"`{key}` cannot be shown as it would run. Write it without tabs, invisible "
            "characters or three backticks in a row."
        )
