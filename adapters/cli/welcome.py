"""What `forkbot chat` says above a new thread."""

from pathlib import Path

from adapters.cli.checkout import ask_git
from bot.branches.repos import RepoSettings
from bot.providers.catalog import OFFLINE_MODEL
from bot.render.text.blocks import Block, Code, Paragraph, Span
from bot.render.text.markdown import parse_plain
from bot.workspace.git.urls import is_local, public_url

_UNCOMMITTED = "You have uncommitted changes. A new thread sees them only once they are committed."
_OFFLINE = (
    "No model key is set, so an offline stand-in answers. It only runs lines like these. "
    "Send one and then the other, fork answer 1 with Ctrl+F, and see that the fork has no cake."
)


def welcome(repo: RepoSettings, model: str) -> list[Block]:
    folder = Path(repo.url) if is_local(repo.url) else None
    git_branch = folder and ask_git(folder, "branch", "--show-current")
    source = f"`{public_url(repo.url)}`" + (f" at `{git_branch}`" if git_branch else "")
    blocks = parse_plain(f"Each thread works in a sandbox, on its own clone of {source}.")
    if folder and ask_git(folder, "status", "--porcelain"):
        blocks.append(Paragraph((Span(_UNCOMMITTED, bold=True),)))
    if model != OFFLINE_MODEL:
        return blocks + parse_plain(f"The model is `{model}`. `!help` shows more.")
    return [
        *blocks,
        *parse_plain(_OFFLINE),
        Code("$ echo tea > menu; cat menu\n$ echo cake >> menu; cat menu"),
        *parse_plain("For a real model, set a key such as `ANTHROPIC_API_KEY`, and restart."),
    ]
