"""The commands for stored sessions."""

from typing import Annotated

import typer

from adapters.cli.running import carry_out

app = typer.Typer()


@app.command()
def sessions(
    context: typer.Context,
    search: Annotated[
        str, typer.Option(metavar="WORDS", help="Only those with a message that has these words.")
    ] = "",
) -> None:
    """List the stored sessions, latest first."""
    from adapters.cli.stored import list_sessions

    carry_out(context.obj, lambda setup: list_sessions(setup, search))


@app.command()
def reindex(context: typer.Context) -> None:
    """Rebuild the SQLite index from the session logs."""
    from adapters.cli.stored import reindex

    carry_out(context.obj, reindex)


@app.command()
def delete(
    context: typer.Context,
    session: Annotated[str, typer.Argument(metavar="ID", help="Or a unique start of it.")],
) -> None:
    """Delete a session for good: its log, its clones and its checkpoints."""
    from adapters.cli.stored import delete

    carry_out(context.obj, lambda setup: delete(setup, session))
