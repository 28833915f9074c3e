"""One repository on GitHub, behind the `Forge` protocol."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from urllib.parse import quote

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.github import events, graphql, payloads, pulls
from bot.forge.github.api import ApiClient
from bot.forge.github.checks import CheckReader
from bot.forge.github.client import RepositoryClient
from bot.forge.github.runs import RunQuoter
from bot.forge.github.settings import GitHubSettings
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


class GitHubForge:
    """Implements `Forge`, which describes each method."""

    def __init__(self, name: str, settings: GitHubSettings, api: ApiClient) -> None:
        self._settings = settings
        self._client = RepositoryClient(name, api)
        self._checks = CheckReader(self._client)

    # The repository and its people

    async def present_name(self) -> str:
        return await self._client.present_name()

    async def account(self) -> Account | None:
        model, api = payloads.TokenAccount, self._client.api
        try:
            user = await api.request(model, "GET", "/user", "the token's account")
        except (AccessDenied, NotFound):  # an app's token has no account
            return None
        return account_from(user, self._settings)

    async def may_write(self, login: str) -> bool:
        # A comment's `author_association` would also cover those who only read.
        path, level = f"collaborators/{quote(login, safe='')}/permission", "none"
        with suppress(NotFound):
            model = payloads.CollaboratorPermission
            level = (await self._client.get(model, path, "people's roles")).permission
        return level in ("admin", "maintain", "write")

    async def require_right_to_open_pulls(self, head: str) -> None:
        await pulls.require_right_to_open(self._client, RepositoryClient(head, self._client.api))

    # Reading issues and pull requests

    async def issue(self, number: int) -> Issue | PullRequest:
        try:
            issue = await self._client.get(payloads.Issue, f"issues/{number}", f"#{number}")
        except AccessDenied as denial:  # a token may read pull requests and no issues
            try:
                return await self.pull(number)
            except NotFound:
                raise denial from None
        return await self.pull(number) if issue.pull_request else pulls.issue_from(issue)

    async def pull(self, number: int) -> PullRequest:
        return pulls.from_payload(await pulls.read(self._client, number))

    async def closed_by(self, number: int) -> str | None:
        with suppress(AccessDenied, NotFound):
            issue = await self._client.get(payloads.Issue, f"issues/{number}", f"#{number}")
            return issue.closed_by.login if issue.closed_by else None
        return None

    async def files(self, number: int) -> list[ChangedFile]:
        path, what = f"pulls/{number}/files", f"the files of #{number}"
        return [
            ChangedFile(
                path=file.filename,
                old_path=file.previous_filename,
                status=file.status,
                added=file.additions,
                removed=file.deletions,
                patch=file.patch,
            )
            for file in await self._client.get_all(payloads.PullFile, path, what)
        ]

    async def comments(self, topic: Topic) -> list[Comment]:
        return await pulls.comments(self._client, topic.number, topic.comment_count)

    async def reviews(self, number: int) -> list[Comment]:
        return await pulls.reviews(self._client, number)

    async def events(self, since: datetime) -> list[ForgeEvent]:
        return await events.read(self._client, since)

    # Checks

    async def checks(self, pull: PullRequest) -> list[CheckState]:
        return await self._checks.states(pull.commit)

    async def failed_checks(self, pull: PullRequest) -> list[CheckFailure]:
        failures = await self._checks.failures(pull.commit)
        return [replace(each, url=each.url or f"{pull.url}/checks") for each in failures]

    def unreadable_checks(self) -> list[UnreadableSource]:
        return self._checks.troubles()

    async def log(self, failure: CheckFailure) -> str:
        return await self._checks.log(failure)

    async def quote_ci(self, reference: CiReference) -> list[Quotation]:
        return await RunQuoter(self._client, self._checks).quote(reference)

    # Writing

    async def open_pull(
        self, head: str, branch: str, *, base: str, title: str, body: str
    ) -> PullRequest:
        return await pulls.create(self._client, head, branch, base, title, body)

    async def edit_pull(self, number: int, title: str | None, body: str | None) -> PullRequest:
        return await pulls.update(self._client, number, title, body)

    async def mark_ready(self, number: int) -> None:
        if (pull := await pulls.read(self._client, number)).draft:
            await graphql.mark_ready(self._client, pull)

    async def post_comment(self, topic: Topic, body: str) -> str:
        path, what = f"issues/{topic.number}/comments", f"a new comment on #{topic.number}"
        return await self._post(path, what, {"body": body})

    async def post_reply(self, pull: PullRequest, to: LineComment, body: str) -> str:
        path = f"pulls/{pull.number}/comments/{to.conversation}/replies"
        return await self._post(path, f"the comment to answer on #{pull.number}", {"body": body})

    async def post_review(
        self, pull: PullRequest, commit: str, body: str, comments: Sequence[NewLineComment]
    ) -> str:
        lines = [
            {"path": each.path, "line": each.line, "side": "RIGHT", "body": each.body}
            for each in comments
        ]
        data = {"commit_id": commit, "event": "COMMENT", "body": body, "comments": lines}
        path, what = f"pulls/{pull.number}/reviews", f"a new review of #{pull.number}"
        return await self._post(path, what, data)

    async def _post(self, path: str, what: str, data: object) -> str:
        return (await self._client.request(payloads.Posted, "POST", path, what, data)).html_url


def account_from(user: payloads.TokenAccount, settings: GitHubSettings) -> Account:
    """Return an account with its no-reply address, which links commits to it."""
    address = f"{user.id}+{user.login}@users.noreply.{settings.host}"
    return Account(user.login, f"{user.login} <{address}>")
