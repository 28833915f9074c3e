"""The `forkbot` command: its subcommands, their options and their help.

A subcommand's docstring is its `--help` text. Each one imports its implementation when it is
called, so that `--help` stays fast.
"""

import math
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from adapters.cli.running import OutputFormat, run_and_exit, run_with_config
from bot.render.export.formats import ExportFormat

# The \b keeps the lines of its paragraph as they are.
_FIRST_STEPS = """\b
First steps:
  forkbot chat     try it in this terminal, on the repository that you are in
  forkbot init     set it up for Slack or Discord
  forkbot doctor   check that set-up
  forkbot serve    run the bot

`forkbot COMMAND --help` gives a command's options.
"""

SessionArgument = Annotated[str, typer.Argument(metavar="ID", help="Or a unique start of it.")]
ModelOption = Annotated[str | None, typer.Option(metavar="NAME", help="PROVIDER/MODEL.")]

app = typer.Typer(
    epilog=_FIRST_STEPS,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Loading rich would double the time that `--help` takes.
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a subcommand, with its whole first sentence as its summary.

    Typer wraps a summary that it is given, but cuts off a long one that it takes from a docstring.
    """
    summary = re.split(r"(?<=\.)\s", function.__doc__ or "")[0]
    return app.command(short_help=summary)(function)


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def _parse_days(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (days := float(text)) < math.inf:
            return days
    raise typer.BadParameter(f"{text!r} is no number of days. Give 0 or more, such as 30 or 0.5.")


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


@_command
def chat(
    context: typer.Context,
    repo: Annotated[
        str | None,
        _option(
            "NAME_OR_URL",
            "Otherwise the one you are in or, outside any, the only one in the settings.",
        ),
    ] = None,
    model: ModelOption = None,
) -> None:
    """Talk to the agent here, with threads and forks.

    It works on clones of the git repository that you are in, and needs no settings and no chat
    account. Without a model's key, an offline stand-in answers.
    """
    from adapters.cli.chat import chat

    run_with_config(context.obj, lambda config: chat(config, repo, model), repo)


@_command
def serve(context: typer.Context) -> None:
    """Connect to each platform whose tokens are set."""
    from adapters.cli.serve import serve

    run_with_config(context.obj, serve)


@_command
def ask(
    context: typer.Context,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to do.")],
    repo: Annotated[
        str | None,
        _option(
            "NAME_OR_URL",
            "Otherwise the only one in the settings or, with none there, the one you are in.",
        ),
    ] = None,
    model: ModelOption = None,
    session: Annotated[str | None, _option("ID", "Go on with this session.")] = None,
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
        lambda config: ask(config, prompt, repo=repo, model=model, session=session, output=chosen),
        repo,
    )


@_command
def init(
    context: typer.Context,
    platform: Annotated[str | None, _option("NAME", "slack, discord, both or none.")] = None,
    allow_user: Annotated[
        list[str] | None,
        _option("ID", "Who may use it on Discord; `owner` is the application's. Repeatable."),
    ] = None,
    allow_role: Annotated[list[str] | None, _option("ID", "Likewise, a role. Repeatable.")] = None,
    repo: Annotated[str | None, _option("URL", "Anything that git clones, a path too.")] = None,
    forge: Annotated[
        str | None, _option("NAME", "What its server runs: github, gitlab, gitea or none.")
    ] = None,
    github_app: Annotated[
        bool,
        typer.Option("--github-app", help="Register a GitHub App. Alone, it skips other steps."),
    ] = False,
    github_app_id: Annotated[int | None, _option("ID", "Use an existing GitHub App.")] = None,
    github_app_key: Annotated[Path | None, _option("FILE", "That App's .pem file.")] = None,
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
    SLACK_BOT_TOKEN, SLACK_APP_TOKEN, DISCORD_TOKEN, GITHUB_TOKEN, GITHUB_APP_KEY, GITLAB_TOKEN,
    GITEA_TOKEN and the model's key.
    """
    from adapters.cli.init.questions import InitOptions
    from adapters.cli.init.steps import run_init

    options = InitOptions(
        platform=platform,
        allow_users=allow_user or [],
        allow_roles=allow_role or [],
        repo=repo,
        forge=forge,
        github_app=github_app,
        github_app_id=github_app_id,
        github_app_key=github_app_key,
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
    run_and_exit(lambda: run_init(context.obj, options))


@_command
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


@_command
def login(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="An MCP server of the settings, or `codex`.")
    ],
) -> None:
    """Sign in to an MCP server, or to a ChatGPT subscription.

    It prints an address to open in a browser, which may be on another machine. A running bot uses
    the login at once, and renews it.
    """
    from adapters.cli.login import log_in

    run_with_config(context.obj, lambda config: log_in(config, name))


@_command
def logout(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As it was given to `login`.")],
) -> None:
    """Delete a login, and ask its server to revoke it."""
    from adapters.cli.login import log_out

    run_with_config(context.obj, lambda config: log_out(config, name))


@_command
def sessions(
    context: typer.Context,
    search: Annotated[
        str, _option("WORDS", "Only those with a message that has these words.")
    ] = "",
) -> None:
    """List the stored sessions and their sizes, latest first."""
    from adapters.cli.sessions import list_sessions

    run_with_config(context.obj, lambda config: list_sessions(config, search))


@_command
def export(
    context: typer.Context,
    session: SessionArgument,
    form: Annotated[
        ExportFormat,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="A page or a text to read, a patch for `git apply`, or a session for Tau.",
        ),
    ] = ExportFormat.HTML,
    branch: Annotated[
        str | None,
        _option(
            "ID", "Only this branch. Otherwise html and markdown hold all, patch and tau the first."
        ),
    ] = None,
) -> None:
    """Write a session to standard output."""
    from adapters.cli.sessions import export

    run_with_config(context.obj, lambda config: export(config, session, form, branch))


@_command
def reindex(context: typer.Context) -> None:
    """Rebuild the SQLite index from the session logs."""
    from adapters.cli.sessions import reindex

    run_with_config(context.obj, reindex)


@_command
def delete(context: typer.Context, session: SessionArgument) -> None:
    """Delete a session for good: its log, its clones and its checkpoints."""
    from adapters.cli.deleting import delete

    run_with_config(context.obj, lambda config: delete(config, session))


@_command
def prune(
    context: typer.Context,
    older_than: Annotated[
        float,
        typer.Option(metavar="DAYS", parser=_parse_days, help="Counted from the last activity."),
    ],
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
) -> None:
    """Delete old sessions for good, and whatever only they used.

    It first shows what would go, and asks. Sessions that are in use or have unfinished work stay.
    """
    from adapters.cli.deleting import prune

    run_with_config(context.obj, lambda config: prune(config, older_than, ask=not yes))
