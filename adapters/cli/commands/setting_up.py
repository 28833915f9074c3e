"""The commands that set forkbot up, and check on that."""

from typing import Annotated, Any

import typer

from adapters.cli.running import exit_after

app = typer.Typer()


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@app.command()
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
    from adapters.cli.init.guide import guide
    from adapters.cli.init.interview import Flags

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
    exit_after(lambda: guide(context.obj, flags))


@app.command()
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

    from adapters.cli.doctor.rounds import make_rounds

    exit_after(lambda: anyio.run(make_rounds, context.obj, repo, allow_unlisted))
