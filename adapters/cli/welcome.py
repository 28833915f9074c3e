"""What `forkbot chat` says above a new thread."""

import os
from pathlib import Path

import anyio.to_thread

from adapters.cli.checkout import ask_git, has_uncommitted_changes
from adapters.cli.settings.loading import Setup
from bot.branches.repos import RepoSettings
from bot.providers.catalog import OFFLINE_MODEL, with_built_in
from bot.render.text.blocks import Block, Code, Paragraph, Span
from bot.render.text.markdown import parse_plain
from bot.workspace.git.urls import is_local, public_url

_UNCOMMITTED = "You have uncommitted changes. A new thread sees them only once they are committed."
_OFFLINE = (
    "No model key is set, so an offline stand-in answers. It only runs lines like these. "
    "Send one and then the other, fork answer 1 with Ctrl+F, and see that the fork has no cake."
)


async def welcome(setup: Setup, repo: str, model: str) -> list[Block]:
    """Git may take a while in a large checkout, and other threads stream meanwhile."""
    about_repo = await anyio.to_thread.run_sync(_about_repo, setup, setup.repos[repo])
    return about_repo + parse_plain(setup.left_out or "") + _about_model(setup, model)


def _about_repo(setup: Setup, repo: RepoSettings) -> list[Block]:
    folder = Path(repo.url) if is_local(repo.url) else None
    git_branch = folder and ask_git(folder, "branch", "--show-current")
    source = f"`{public_url(repo.url)}`" + (f" at `{git_branch}`" if git_branch else "")
    blocks = parse_plain(f"Each thread works in a sandbox, on its own clone of {source}.")
    if folder and has_uncommitted_changes(folder, [setup.file, setup.env_file, setup.data_dir]):
        blocks.append(Paragraph((Span(_UNCOMMITTED, bold=True),)))
    return blocks


def _about_model(setup: Setup, model: str) -> list[Block]:
    if model != OFFLINE_MODEL:
        provider = with_built_in(setup.settings.providers).get(model.partition("/")[0])
        key = provider and provider.api_key_env
        source = f", with the key in `{setup.env_file}`" if key and not os.environ.get(key) else ""
        return parse_plain(f"The model is `{model}`{source}. `!help` shows more.")
    return [
        *parse_plain(_OFFLINE),
        Code("$ echo tea > menu; cat menu\n$ echo cake >> menu; cat menu"),
        *parse_plain("For a real model, set a key such as `ANTHROPIC_API_KEY`, and restart."),
    ]
