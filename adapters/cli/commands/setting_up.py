"""The commands that set forkbot up, and check on that."""

import typer

app = typer.Typer()
