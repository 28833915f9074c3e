"""The commands that set forkbot up, and check on that.

The commands for stored sessions.

The commands that put the agent to work.

The `forkbot` command, and the options that come before a subcommand.
"""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from adapters.cli.running import OutputFormat, run_and_exit, run_with_config
from bot.render.export.formats import Format

app_setting_up = typer.Typer()


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@app_setting_up.command()
def init(
    context: typer.Context,
    platform: Annotated[str | None, _option("NAME", "slack, discord, both or none.")] = None,
    allow_user: Annotated[
        list[str] | None,
        _option("ID", "Who may use it on Discord; `owner` is the application's. Repeatable."),
    ] = None,
    allow_role: Annotated[list[str] | None, _option("ID", "Likewise, a role. Repeatable.")] = None,
    repo: Annotated[str | None, _option("URL", "Anything that git clones, a path too.")] = None,
    name: Annotated[str | None, _option("WORD", "Its name in chat. Otherwise the URL's.")] = None,
    setup: Annotated[str | None, _option("COMMAND", "Installs its dependencies.")] = None,
    check: Annotated[str | None, _option("COMMAND", "Runs its tests.")] = None,
    model: Annotated[str | None, _option("NAME", "PROVIDER/MODEL, or PROVIDER alone.")] = None,
    base_url: Annotated[
        str | None, _option("URL", "The provider's address, for a server of your own.")
    ] = None,
    toolchain: Annotated[
        list[str] | None,
        _option("NAME", "Mount pyenv, nvm, uv, rustup, all or none. Repeatable."),
    ] = None,
    mirrors: Annotated[
        bool | None,
        typer.Option(help="Use this machine's package mirrors. Alone, it skips the other steps."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace values that the files have already.")
    ] = False,
    no_verify: Annotated[
        bool, typer.Option("--no-verify", help="Take the answers without trying them.")
    ] = False,
) -> None:
    """Set forkbot up, step by step. It writes forkbot.toml and a private .env.

    Each option takes the place of a question. So does each secret that is in the environment:
    SLACK_BOT_TOKEN, SLACK_APP_TOKEN, DISCORD_TOKEN, GITHUB_TOKEN and the model's key.
    """
    from adapters.cli.init.questions import Flags
    from adapters.cli.init.steps import guide

    flags = Flags(
        platform=platform,
        allow_users=allow_user or [],
        allow_roles=allow_role or [],
        repo=repo,
        name=name,
        setup=setup,
        check=check,
        model=model,
        base_url=base_url,
        toolchains=toolchain or [],
        mirrors=mirrors,
        overwrite=overwrite,
        verify=not no_verify,
    )
    run_and_exit(lambda: guide(context.obj, flags))


@app_setting_up.command()
def doctor(
    context: typer.Context,
    repo: Annotated[
        str | None,
        _option("NAME", "Instead, run its setup, start and check, and list the hosts they reach."),
    ] = None,
    allow_unlisted: Annotated[
        bool,
        typer.Option("--allow-unlisted", help="With --repo, let them reach unlisted hosts too."),
    ] = False,
) -> None:
    """Check each part of the set-up, and say how to mend it. Exit status 1 if one fails.

    It sends the model one short request. It posts nothing, and works beside a running bot.
    """
    import anyio

    from adapters.cli.doctor.run import run_checks

    run_and_exit(lambda: anyio.run(run_checks, context.obj, repo, allow_unlisted))


app_stored = typer.Typer()
Session = Annotated[str, typer.Argument(metavar="ID", help="Or a unique start of it.")]


@app_stored.command()
def sessions(
    context: typer.Context,
    search: Annotated[
        str, typer.Option(metavar="WORDS", help="Only those with a message that has these words.")
    ] = "",
) -> None:
    """List the stored sessions, latest first."""
    from adapters.cli.sessions import list_sessions

    run_with_config(context.obj, lambda setup: list_sessions(setup, search))


@app_stored.command()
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
    from adapters.cli.sessions import export

    run_with_config(context.obj, lambda setup: export(setup, session, form, branch))


@app_stored.command()
def reindex(context: typer.Context) -> None:
    """Rebuild the SQLite index from the session logs."""
    from adapters.cli.sessions import reindex

    run_with_config(context.obj, reindex)


@app_stored.command()
def delete(context: typer.Context, session: Session) -> None:
    """Delete a session for good: its log, its clones and its checkpoints."""
    from adapters.cli.sessions import delete

    run_with_config(context.obj, lambda setup: delete(setup, session))


app_working = typer.Typer()
Model = Annotated[str | None, typer.Option(metavar="NAME", help="PROVIDER/MODEL.")]


@app_working.command()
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

    run_with_config(context.obj, lambda setup: chat(setup, repo, model), repo)


@app_working.command()
def serve(context: typer.Context) -> None:
    """Connect to each platform whose tokens are set."""
    from adapters.cli.serve import serve

    run_with_config(context.obj, serve)


@app_working.command()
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
        OutputFormat | None,
        typer.Option(help="Otherwise transcript on a terminal, and text elsewhere."),
    ] = None,
) -> None:
    """Do one run on a clone of a repository. Exit status 1 unless it finished."""
    from adapters.cli.ask import ask

    chosen = output or (OutputFormat.TRANSCRIPT if sys.stdout.isatty() else OutputFormat.TEXT)
    run_with_config(
        context.obj,
        lambda setup: ask(setup, prompt, repo=repo, model=model, session=session, output=chosen),
        repo,
    )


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
for group in (app_working, app_setting_up, app_stored):
    app.add_typer(group)
    for command in group.registered_commands:  # or a long summary is cut off, not wrapped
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
