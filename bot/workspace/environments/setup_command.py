"""One run of a repository's `setup` command, in a sandbox that ends with it."""

from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.checkpoints.keeper import Keeper
from bot.workspace.environments.shared_work import Show
from bot.workspace.gate.clients import explain_direct_connection
from bot.workspace.limits.quotas import Limits
from bot.workspace.running.notes import Notes
from bot.workspace.running.outfit import Outfit, Setup
from bot.workspace.running.outfitter import Outfitter
from bot.workspace.sandbox.channel import Channel, Printed, Refused
from bot.workspace.sandbox.last_lines import last_lines
from bot.workspace.sandbox.protocol import SandboxEnded

_PROGRESS_LINES = 5
_LOG_LINES = 15


class SetupFailed(Problem):
    """The text is masked, and goes on from "The repository's `setup` command"."""


async def run_setup(
    setup: Setup, keeper: Keeper, outfitter: Outfitter, outfit: Outfit, show: Show
) -> None:
    """It gets the variables and the hosts of `outfit`, and no others."""
    secrets, refusals = [*outfit.secrets, *setup.secrets], Notes()
    mask = Secrets(secrets).mask

    def progress(printed: Printed) -> None:
        show(last_lines(printed, secrets, _PROGRESS_LINES) or "…")

    show("Starting…")
    launch = outfitter.outfitted(keeper.launch, outfit, refusals)
    limits = outfitter.limits
    plan = keeper.plan_for_tools(limits, on_stop=lambda reason: None)
    async with Channel.for_a_while(launch, plan) as helper:
        try:
            printed = await helper.run(
                setup.command,
                setup.seconds,
                max_output=limits.output,
                secrets=secrets,
                on_progress=progress,
            )
        except (Refused, SandboxEnded) as error:
            raise SetupFailed(mask(f"could not be run to its end ({error}).")) from None
    if printed.code == 0:
        return

    if note := explain_direct_connection(printed.body):
        refusals.add(note)
    what = _failure(printed, setup, limits)
    log = last_lines(printed, secrets, _LOG_LINES)
    ending = f"The end of its log:\n```\n{log}\n```" if log else "It printed nothing."
    raise SetupFailed(mask("\n".join([f"{what} {ending}", *refusals.take()[:3]])))


def _failure(printed: Printed, setup: Setup, limits: Limits) -> str:
    if printed.flooded:
        return f"was stopped: {limits.too_much_output}."
    if printed.outgrew_a_file:
        return f"was stopped: {limits.too_big_a_file}."
    if printed.code is None:
        return f"was stopped at its time limit of {setup.seconds:g} s."
    return f"failed with exit code {printed.code}."
