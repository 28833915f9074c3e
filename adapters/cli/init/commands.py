"""The step of `init` that asks for a repository's `setup` and `check`, and suggests both."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from adapters.cli.doctor.run import run_checks
from adapters.cli.init.questions import Interview
from adapters.cli.settings import Config
from adapters.findings import Finding
from bot.coding.suggestions import Suggestion, suggest_commands
from bot.git_urls import is_local
from bot.problem import Problem
from bot.workspace.local import LocalWorkspaces

_QUESTIONS = {
    "setup": "Command that installs its dependencies",
    "check": "Command that runs its tests",
}


def set_up_commands(interview: Interview, name: str, url: str) -> None:
    """Put the options' commands into the draft, and ask for those that the settings lack."""
    draft, options = interview.draft, interview.options
    given = {"setup": options.setup, "check": options.check}
    saved = {key: draft.saved_value(("repos", name, key)) for key in _QUESTIONS}
    unanswered = [key for key in _QUESTIONS if given[key] is None and not saved[key]]
    # A script that runs again must not add commands to a repository that was left without them.
    may_suggest = interview.can_ask or name not in draft.original.repos
    suggestion = _suggest(interview, url) if unanswered and may_suggest else Suggestion()

    def settle(key: str, suggested: str | None) -> None:
        command = _ask_command(interview, key, suggested) if key in unanswered else given[key]
        if command:
            interview.set(("repos", name, key), command)
        if key in unanswered and command and command == suggested:
            interview.repo_to_try = name

    settle("setup", suggestion.setup)
    # The suggested check may need the very files that the suggested setup makes.
    check_fits = suggestion.setup in (None, draft.to_config().repos[name].setup)
    if suggestion.check and "check" in unanswered and not check_fits:
        interview.console.print(f"After the suggested setup, the check would be {suggestion.check}")
    settle("check", suggestion.check if check_fits else None)


def _ask_command(interview: Interview, key: str, suggested: str | None) -> str:
    """Return the answer for one command, which is empty for none."""
    if not suggested:
        return interview.ask(f"{_QUESTIONS[key]} (Enter for none)", f"--{key}", "")
    if not interview.can_ask:
        interview.console.print(f"Taking this `{key}`. For none, give --{key}=\n  {suggested}")
    answer = interview.ask(f"{_QUESTIONS[key]}, or `none`", f"--{key}", suggested)
    return "" if answer.strip("`").lower() == "none" else answer


def _suggest(interview: Interview, url: str) -> Suggestion:
    """Return what the default branch's files suggest. `--no-verify` contacts no server for it."""
    if not (interview.options.verify or is_local(url)):
        return Suggestion()
    console = interview.console
    console.show_status("reading its manifests")
    try:
        suggestion = anyio.run(_read_suggestion, interview.draft.to_config(), url)
    except Problem as problem:
        console.print_finding(Finding("warning", f"No commands can be suggested. {problem}"))
        return Suggestion()
    console.clear_status()
    if suggestion.broken:
        text = f"No commands can be suggested, since {suggestion.broken} cannot be parsed."
        console.print_finding(Finding("warning", text))
    elif suggestion.sources:
        console.print(f"The suggestions come from {', '.join(suggestion.sources)}.")
    return suggestion


async def _read_suggestion(config: Config, url: str) -> Suggestion:
    with TemporaryDirectory() as scratch:
        async with LocalWorkspaces(Path(scratch), logins=config.logins).running() as workspaces:
            start = await workspaces.fetch(url, None)
            return await suggest_commands(partial(workspaces.look_in_commit, url, start.commit))


def try_suggested_commands(interview: Interview, config_file: Path | None) -> None:
    """Run the suggested commands that were taken, as `doctor --repo` does.

    The settings are saved by now, so leaving a long trial loses no answer. A failure changes
    nothing: the tests may be red on the default branch, and such a check is still the right one.
    """
    if not (interview.repo_to_try and interview.options.verify):
        return
    console, name = interview.console, interview.repo_to_try
    console.print("Trying the commands in a sandbox. Ctrl-C skips this, and the settings stay.")
    if not anyio.run(partial(run_checks, config_file, name, allow_unlisted=False)):
        console.print(
            "The commands are kept. While the check fails on the default branch, answers say "
            f"that it was failing before. If a command is wrong, mend it under [repos.{name}], "
            "or delete both and say `!setup` in a thread."
        )
    console.print()
