"""The commands for stored sessions."""

from typing import Annotated

import typer

from adapters.cli.running import carry_out
from bot.render.export.formats import Format

app = typer.Typer()
Session = Annotated[str, typer.Argument(metavar="ID", help="Or a unique start of it.")]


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
def export(
    context: typer.Context,
    session: Session,
    form: Annotated[
        Format,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="A page or a text to read, a patch for `git apply`, or a session for Tau.",
        ),
    ] = Format.HTML,
    branch: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Only this branch. Otherwise html and markdown hold all, patch and tau the first.",
        ),
    ] = None,
) -> None:
    """Write a session to standard output."""
    from adapters.cli.export import export

    carry_out(context.obj, lambda setup: export(setup, session, form, branch))


@app.command()
def reindex(context: typer.Context) -> None:
    """Rebuild the SQLite index from the session logs."""
    from adapters.cli.stored import reindex

    carry_out(context.obj, reindex)


@app.command()
def delete(context: typer.Context, session: Session) -> None:
    """Delete a session for good: its log, its clones and its checkpoints."""
    from adapters.cli.stored import delete

    carry_out(context.obj, lambda setup: delete(setup, session))
