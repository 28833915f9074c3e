"""Checks the channels in which unattended runs start: each watch's, and each `forge_channel`."""

from collections.abc import Iterator

from adapters.cli.settings import Config
from adapters.cli.wiring import CHAT_TOKENS
from adapters.findings import ChannelSample, Finding, Findings
from bot.chat.watch_settings import WatchSettings
from bot.problem import Problem
from bot.render.phrases import clip, count, one_line

_MOST_APPS = 10
_LONGEST_NAME = 40  # characters
_SHARED = (
    "The channel is shared with another organisation, so the repository must list it in its "
    "`channels`."
)


async def check_watch(config: Config, watch: WatchSettings) -> Findings:
    """Report whether a watch would have started a run for any of the latest posts."""
    sample = await _sample(config, watch.channel)
    repos = config.repos
    usable = [name for name in repos if repos[name].is_usable_in(watch.channel, shared=True)]
    if sample.is_shared and not (watch.repo in usable if watch.repo else usable):
        raise Problem(_SHARED)
    for finding in _compare(watch, sample):
        yield finding


async def check_forge_channel(config: Config, name: str, channel: str) -> Findings:
    """Report whether work that starts on a repository's forge can open its threads."""
    repo = config.repos[name]
    if not any(table.repository_name(repo.url) for table in config.settings.forges):
        raise Problem(f"`{name}` is on no forge of the settings, so nothing can start there.")
    if not repo.is_usable_in(channel, shared=(await _sample(config, channel)).is_shared):
        raise Problem(_SHARED)
    yield Finding("ok", "forkbot can read the channel.")


async def _sample(config: Config, channel: str) -> ChannelSample:
    """Read a channel. The platform's SDK is imported only now."""
    settings = config.settings
    platform = "discord" if channel.isdecimal() else "slack"
    variable = CHAT_TOKENS[platform][0]
    if (token := config.variables.get(variable)) is None:
        raise Problem(f"The channel is on {platform.capitalize()}, and {variable} is not set.")
    if platform == "slack":
        from adapters.slack import doctor as slack

        return await slack.sample_channel(settings.slack, token, channel)
    from adapters.discord import doctor as discord

    return await discord.sample_channel(settings.discord, token, channel)


def _compare(watch: WatchSettings, sample: ChannelSample) -> Iterator[Finding]:
    if own := sample.own_ids.intersection(watch.apps):
        yield Finding("failure", f"{min(own)} is forkbot itself, whose posts never start a run.")
    listed = [post for post in sample.posts if not post.ids.isdisjoint(watch.apps)]
    if matching := [post for post in listed if watch.key_in(post.text) is not None]:
        yield Finding("ok", f"It matches {len(matching)} of the channel's latest posts.")
    elif listed:
        posts = count(len(listed), "recent post")
        yield Finding("warning", f"`match` fits nothing in its apps' {posts}.")
    else:
        yield Finding("warning", "None of the channel's latest posts is from an app in `from`.")
    others = {post.ids: post.app for post in sample.posts if post not in listed}
    for ids, app in list(others.items())[:_MOST_APPS]:
        name = "".join(filter(str.isprintable, clip(one_line(app), _LONGEST_NAME)))
        yield Finding("ok", f"{name} posts there, and is not in `from`: {' or '.join(sorted(ids))}")
