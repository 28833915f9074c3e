"""The `forkbot` command, and the options that come before a subcommand."""

import re
from pathlib import Path
from typing import Annotated

import typer

from adapters.cli.commands import setting_up, stored, working

# The \b keeps the lines of its paragraph as they are.
_FIRST_STEPS = """\b
First steps:
  forkbot chat     try it in this terminal, on the repository that you are in
  forkbot init     set it up for Slack or Discord
  forkbot doctor   check that set-up
  forkbot serve    run the bot

`forkbot COMMAND --help` gives a command's options.
"""

app = typer.Typer(
    epilog=_FIRST_STEPS,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # loading rich would double the time that `--help` takes
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (working, setting_up, stored):
    app.add_typer(group.app)
    for command in group.app.registered_commands:  # or a long summary is cut off, not wrapped
        command.short_help = re.split(r"(?<=\.)\s", command.callback.__doc__ or "")[0]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"forkbot {version('forkbot')}")
        raise typer.Exit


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
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A coding agent for Slack and Discord. Reply to an answer to fork it."""
    context.obj = config
