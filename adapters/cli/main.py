"""The `forkbot` command, and the options that come before a subcommand."""

from pathlib import Path
from typing import Annotated

import typer

from adapters.cli.commands import setting_up, stored, working

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # loading rich would double the time that `--help` takes
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (working, setting_up, stored):
    app.add_typer(group.app)


@app.callback()
def main(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The settings. Otherwise $FORKBOT_CONFIG, ./forkbot.toml or your config folder.",
        ),
    ] = None,
) -> None:
    """A coding agent for Slack and Discord. Reply to an answer to fork it."""
    context.obj = config
