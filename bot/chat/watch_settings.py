"""The `[[watch]]` tables of the settings: which apps' posts in which channels start a run."""

import re
from collections.abc import Mapping, Sequence

from pydantic import Field, field_validator

from bot.branches.settings import RepoSettings
from bot.problem import Problem
from bot.settings import Table, quoted

_MATCH_SECONDS = 1
_FINDING_IDS = "docs/reference/watches.md tells how to find an app's id."


class WatchSettings(Table):
    """One `[[watch]]` table."""

    channel: str
    apps: tuple[str, ...] = Field(alias="from")
    """The ids of the apps, bots and webhooks whose posts count."""
    prompt: str
    match: str = ""
    """A regular expression that a post's text must contain. A group `key` names the alert."""
    repo: str | None = None
    per_day: int = Field(10, ge=1, le=1000)
    """How many runs the watch may start in one day, by UTC."""

    def key_in(self, text: str) -> str | None:
        """Return a post's `key`, which may be empty, or None if `match` is not in its text.

        Anyone may have put words in an alert, so a search that takes too long is a `Problem`.
        """
        if not self.match:
            return ""
        import regex  # unlike `re`, it can give up

        try:
            found = regex.search(self.match, text, regex.IGNORECASE, timeout=_MATCH_SECONDS)
        except TimeoutError:
            raise Problem(f"The `match` of a watch in {self.channel} is too slow.") from None
        return (found.groupdict().get("key") or "").casefold() if found else None

    @field_validator("channel")
    @classmethod
    def _require_channel_id(cls, channel: str) -> str:
        if not re.fullmatch("[CG][A-Z0-9]+|[0-9]+", channel):
            raise ValueError(
                f"{quoted(channel)} is not a channel's id, such as C0123456789 or "
                "123456789012345678. The id is the last part of the channel's link."
            )
        return channel

    @field_validator("apps")
    @classmethod
    def _require_app_ids(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        if not ids:
            raise ValueError(f"must list at least one app. {_FINDING_IDS}")
        for each in ids:
            if not re.fullmatch("[ABUW][A-Z0-9]+|[0-9]+", each):
                raise ValueError(
                    f"{quoted(each)} is not an app's id, such as A0123456789 or "
                    f"123456789012345678. {_FINDING_IDS}"
                )
        return ids

    @field_validator("prompt")
    @classmethod
    def _require_task(cls, prompt: str) -> str:
        if not prompt.strip():
            raise ValueError("must say what to do about a post")
        return prompt.strip()

    @field_validator("match")
    @classmethod
    def _require_pattern(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, OverflowError) as error:
            raise ValueError(f"is no regular expression: {error}") from None
        return pattern


def require_valid_watches(
    watches: Sequence[WatchSettings], repos: Mapping[str, RepoSettings]
) -> None:
    """Raise a `ValueError` if one of the watches could never start a run."""
    for at, watch in enumerate(watches):
        if why := _why_useless(watch, watches[:at]) or _why_no_repo(watch, repos):
            raise ValueError(f"in number {at + 1}, {why}")


def _why_useless(watch: WatchSettings, earlier: Sequence[WatchSettings]) -> str | None:
    for app in watch.apps:
        if app.isdecimal() != watch.channel.isdecimal():
            return f"{quoted(app)} and {quoted(watch.channel)} are ids of different platforms"
    taken = {
        app
        for other in earlier
        if other.channel == watch.channel and other.match in ("", watch.match)
        for app in other.apps
    }
    if taken.issuperset(watch.apps):
        return "an earlier watch takes all the posts. Put the watch with the narrower `match` first"
    return None


def _why_no_repo(watch: WatchSettings, repos: Mapping[str, RepoSettings]) -> str | None:
    usable = [name for name in repos if repos[name].is_usable_in(watch.channel, shared=False)]
    if watch.repo is None:
        if len([name for name in usable if repos[name].channels] or usable) == 1:
            return None
        if usable:
            return "several repositories may be used in the channel. Name one in `repo`"
        return "no repository may be used in the channel. Add it to a repository's `channels`"
    if watch.repo not in repos:
        return f"there is no repository {quoted(watch.repo)}"
    if watch.repo not in usable:
        return f"the channel is not among the `channels` of {quoted(watch.repo)}"
    return None
