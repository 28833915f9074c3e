"""One repository on Gitea or Forgejo, behind the `Forge` protocol."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import anyio

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.gitea import events, payloads, pulls, reviews, writers
from bot.forge.gitea.checks import GiteaChecks
from bot.forge.gitea.client import GiteaClient
from bot.forge.gitea.conflicts import ConflictFinder
from bot.forge.gitea.settings import GiteaSettings
from bot.forge.items import (
    Account,
    ChangedFile,
    CheckFailure,
    CheckState,
    Comment,
    ForgeEvent,
    Issue,
    LineComment,
    NewLineComment,
    PullRequest,
    Quotation,
    Topic,
    UnreadableSource,
)
from bot.forge.references import CiReference
from bot.forge.rest import RestClient


class GiteaForge:
    """Implements `Forge`, which describes each method."""

    def __init__(self, name: str, settings: GiteaSettings, api: RestClient) -> None:
        self._settings = settings
        self._client = GiteaClient(name, api)
        self._checks = GiteaChecks(self._client, settings.url)
        self._conflicts = ConflictFinder(self._client)
        self._reviewing = anyio.Lock()
        """An account has one pending review, so two that are posted at once would mix."""

    # The repository and its people

    async def present_name(self) -> str:
        return (await self._client.details()).full_name

    async def account(self) -> Account | None:
        try:
            user = await self._client.api.get(payloads.GiteaUser, "user", "the token's account")
        except AccessDenied:  # the token lacks `read:user`
            return None
        address = f"{user.login.lower()}@noreply.{self._settings.host}"
        return Account(user.login, f"{user.login} <{address}>")

    async def may_write(self, login: str) -> bool:
        return await writers.may_write(self._client, login)

    async def require_right_to_open_pulls(self, head: str) -> None:
        await pulls.require_right_to_open(self._client, GiteaClient(head, self._client.api))

    # Reading issues and pull requests

    async def issue(self, number: int) -> Issue | PullRequest:
        try:
            issue = await self._client.get(payloads.GiteaTopic, f"issues/{number}", f"#{number}")
        except AccessDenied as denial:  # a token may read pull requests and no issues
            try:
                return await self.pull(number)
            except NotFound:
                raise denial from None
        return await self.pull(number) if issue.pull_request else pulls.issue_from(issue)

    async def pull(self, number: int) -> PullRequest:
        pull = await pulls.read(self._client, number)
        return pulls.pull_from(pull, await self._conflicts.has_conflict(pull))

    async def closed_by(self, number: int) -> str | None:
        with suppress(AccessDenied, NotFound):
            entries = reversed(await events.timeline(self._client, number))
            return next((each.user.login for each in entries if each.type == "close"), None)
        return None

    async def files(self, number: int) -> list[ChangedFile]:
        return await pulls.changed_files(self._client, number)

    async def comments(self, topic: Topic) -> list[Comment]:
        path, what = f"issues/{topic.number}/comments", f"the comments on #{topic.number}"
        return [
            Comment(
                key=f"comment:{comment.id}",
                url=comment.html_url,
                author=comment.user.login,
                by_bot=comment.user.is_bot,
                time=comment.created_at,
                body=comment.body,
            )
            for comment in await self._client.get_whole(payloads.Written, path, what)
        ]

    async def reviews(self, number: int) -> list[Comment]:
        return await reviews.as_comments(self._client, number)

    async def events(self, since: datetime) -> list[ForgeEvent]:
        return await events.since(self._client, since)

    # Checks

    async def checks(self, pull: PullRequest) -> list[CheckState]:
        return await self._checks.states(pull.commit)

    async def failed_checks(self, pull: PullRequest) -> list[CheckFailure]:
        return await self._checks.failures(pull)

    def unreadable_checks(self) -> list[UnreadableSource]:
        return self._checks.troubles()

    async def log(self, failure: CheckFailure) -> str:
        return await self._checks.log(failure)

    async def quote_ci(self, reference: CiReference) -> list[Quotation]:
        """A job's page lies under that of its run, so each reference is to a run."""
        return await self._checks.quote_run(reference.id)

    # Writing

    async def open_pull(
        self, head: str, branch: str, *, base: str, title: str, body: str
    ) -> PullRequest:
        return await pulls.create(self._client, head, branch, base, title, body)

    async def edit_pull(self, number: int, title: str | None, body: str | None) -> PullRequest:
        return await pulls.update(self._client, number, title, body)

    async def mark_ready(self, number: int) -> None:
        await pulls.mark_ready(self._client, number)

    async def post_comment(self, topic: Topic, body: str) -> str:
        path, what = f"issues/{topic.number}/comments", f"a comment on #{topic.number}"
        posted = await self._client.send(payloads.Posted, "POST", path, what, {"body": body})
        return posted.html_url

    async def post_reply(self, pull: PullRequest, to: LineComment, body: str) -> str:
        """Gitea's API has no replies. Its pages show the comments on one line as a conversation."""
        side = "old_position" if to.is_on_old_side else "new_position"
        comment: dict[str, str | int] = {"path": to.path, side: to.line or 0, "body": body}
        review = await self._post_review(pull.number, pull.commit, "", [comment])
        posted = await reviews.comments_in(self._client, pull.number, review)
        return posted[0].html_url if posted else review.html_url

    async def post_review(
        self, pull: PullRequest, commit: str, body: str, comments: Sequence[NewLineComment]
    ) -> str:
        on_lines: list[dict[str, str | int]] = [
            {"path": each.path, "new_position": each.line, "body": each.body} for each in comments
        ]
        return (await self._post_review(pull.number, commit, body, on_lines)).html_url

    async def _post_review(
        self, number: int, commit: str, body: str, comments: Sequence[dict[str, str | int]]
    ) -> payloads.GiteaReview:
        login = account.login if (account := await self.account()) else None
        async with self._reviewing:
            return await reviews.post(self._client, number, login, commit, body, comments)
