"""One run of a repository's `setup` command, in a sandbox that ends with it."""

import signal

from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.channel import Channel, Printed, Refused
from bot.workspace.keeping import Keeper
from bot.workspace.limits import Limits
from bot.workspace.logs import last_lines
from bot.workspace.notes import Notes
from bot.workspace.outfit import Outfit, Setup
from bot.workspace.outfitter import Outfitter
from bot.workspace.sandbox import SandboxEnded
from bot.workspace.turns import Show

_PATIENCE_SECONDS = 60
_PROGRESS_LINES = 5
_LOG_LINES = 15


class SetupFailed(Problem):
    """The text is masked, and goes on from "The repository's `setup` command"."""


async def run_setup(
    setup: Setup, keeper: Keeper, outfitter: Outfitter, outfit: Outfit, show: Show
) -> None:
    """It gets the variables and the hosts of `outfit`, and no others."""
    secrets, refusals = [*outfit.env.values(), *setup.secrets], Notes()
    mask = Secrets(secrets).mask

    def progress(printed: Printed) -> None:
        show(last_lines(printed, secrets, _PROGRESS_LINES) or "…")

    show("Starting…")
    launch = outfitter.outfitted(keeper.launch, outfit, refusals)
    limits = outfitter.limits
    helper = await Channel.open(launch, keeper.plan_for_tools(limits, lambda reason: None))
    try:
        patience = setup.seconds + _PATIENCE_SECONDS
        printed = await helper.run(
            setup.command,
            setup.seconds,
            patience=patience,
            max_output=limits.output,
            on_progress=progress,
        )
    except (Refused, SandboxEnded) as error:
        raise SetupFailed(mask(f"could not be run to its end ({error}).")) from None
    finally:
        await helper.sandbox.kill()
    if printed.code == 0:
        return

    what = _failure(printed, setup, limits)
    log = last_lines(printed, secrets, _LOG_LINES)
    ending = f"The end of its log:\n```\n{log}\n```" if log else "It printed nothing."
    raise SetupFailed(mask("\n".join([f"{what} {ending}", *refusals.take()[:3]])))


def _failure(printed: Printed, setup: Setup, limits: Limits) -> str:
    if printed.flooded:
        return f"was stopped: {limits.too_much_output}."
    if printed.code == 128 + signal.SIGXFSZ:
        return f"was stopped: {limits.too_big_a_file}."
    if printed.code is None:
        return f"was stopped at its time limit of {setup.seconds:g} s."
    return f"failed with exit code {printed.code}."
