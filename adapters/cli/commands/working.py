"""The commands that put the agent to work."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from adapters.cli.running import carry_out

app = typer.Typer()
Model = Annotated[str | None, typer.Option(metavar="NAME", help="PROVIDER/MODEL.")]


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"
    TRANSCRIPT = "transcript"


@app.command()
def chat(
    context: typer.Context,
    repo: Annotated[
        str | None,
        typer.Option(
            metavar="NAME_OR_URL",
            help="Otherwise the one you are in or, outside any, the only one in the settings.",
        ),
    ] = None,
    model: Model = None,
) -> None:
    """Talk to the agent here, with threads and forks.

    It works on clones of the git repository that you are in, and needs no settings and no chat
    account. Without a model's key, an offline stand-in answers.
    """
    from adapters.cli.chat import chat

    carry_out(context.obj, lambda setup: chat(setup, repo, model), repo)


@app.command()
def serve(context: typer.Context) -> None:
    """Connect to each platform whose tokens are set."""
    from adapters.cli.serve import serve

    carry_out(context.obj, serve)


@app.command()
def ask(
    context: typer.Context,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to do.")],
    repo: Annotated[
        str | None,
        typer.Option(
            metavar="NAME_OR_URL",
            help="Otherwise the only one in the settings or, with none there, the one you are in.",
        ),
    ] = None,
    model: Model = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="Go on with this session.")
    ] = None,
    output: Annotated[
        Output | None, typer.Option(help="Otherwise transcript on a terminal, and text elsewhere.")
    ] = None,
) -> None:
    """Do one run on a clone of a repository. Exit status 1 unless it finished."""
    from adapters.cli.ask import ask

    chosen = output or (Output.TRANSCRIPT if sys.stdout.isatty() else Output.TEXT)
    carry_out(
        context.obj,
        lambda setup: ask(setup, prompt, repo=repo, model=model, session=session, output=chosen),
        repo,
    )
