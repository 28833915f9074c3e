"""The steps in their order, and what comes after them."""

import shlex
import shutil
import sys
from pathlib import Path

from adapters.cli.init import mirrors, model, platforms, repository, saving, toolchains
from adapters.cli.init.draft import Draft
from adapters.cli.init.interview import Flags, Interview
from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.screen import Screen
from adapters.cli.settings.loading import load
from adapters.cli.settings.trust import trusted
from adapters.cli.wiring import in_use
from bot.problem import Problem

_UNTOUCHED = "Nothing was written."


def guide(config: Path | None, flags: Flags) -> bool:
    screen, draft = Screen(), Draft(trusted(load(config, may_be_new=True)))
    saving.require_writable(draft)
    interview = Interview(flags, draft, screen)
    start_logging(LogSettings(level="error"), screen.secrets)
    screen.say(f"This sets up {draft.base.file} and the .env beside it.")
    steps = [
        ("Chat platform", platforms.set_up),
        ("Repository", repository.set_up),
        ("Model", model.set_up),
        ("Sandbox", toolchains.set_up),
        ("Package mirrors", mirrors.set_up),
    ]
    if flags.has_only_mirrors:
        steps = steps[-1:]
    try:
        for title, step in steps:
            screen.say()
            screen.heading(title)
            step(interview)
    except (KeyboardInterrupt, EOFError):
        print()  # the cursor is still behind a question
        screen.say(f"Stopped. {_UNTOUCHED}")
        return False
    except Problem as problem:
        screen.clear()
        raise Problem(f"{screen.safe(str(problem))}\n{_UNTOUCHED}") from None
    screen.say()
    if flags.has_only_mirrors and not draft.settings:
        screen.say(_UNTOUCHED)
        return True
    for deed in saving.save(draft):
        screen.say(deed)
    screen.say()
    screen.say(_next_steps(draft, config))
    return True


def _next_steps(draft: Draft, config: Path | None) -> str:
    setup, steps = draft.setup, {"doctor": "check everything"}
    for name, repo in setup.repos.items():
        if repo.setup or repo.check:
            steps[shlex.join(["doctor", "--repo", name])] = "try its commands in a sandbox"
    if "slack" in in_use(setup):
        steps["serve"] = "then, in a Slack channel: /invite @forkbot"
    elif in_use(setup):
        steps["serve"] = "then mention the bot in a channel"
    else:
        steps["chat"] = "talk to it in this terminal"
    command = "forkbot" if shutil.which("forkbot") == sys.argv[0] else sys.argv[0]
    program = shlex.join([command, "--config", str(config)] if config else [command])
    width = max(map(len, steps))
    return "Next:" + "".join(f"\n  {program} {s:{width}}  # {why}" for s, why in steps.items())
