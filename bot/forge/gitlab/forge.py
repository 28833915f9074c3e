"""One project on GitLab, behind the `Forge` protocol."""

from collections.abc import Sequence
from datetime import datetime

import anyio

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.gitlab import merge_requests, payloads
from bot.forge.gitlab.events import events_since
from bot.forge.gitlab.notes import Notes
from bot.forge.gitlab.pipelines import Pipelines
from bot.forge.gitlab.project import ProjectClient
from bot.forge.gitlab.settings import GitLabSettings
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

_DEVELOPER = 30


class GitLabForge:
    """Implements `Forge`, which describes each method."""

    def __init__(self, project: ProjectClient, settings: GitLabSettings, has_token: bool) -> None:
        self._project = project
        self._settings = settings
        self._has_token = has_token
        self._notes = Notes(project)
        self._pipelines = Pipelines(project)
        self._reviewing = anyio.Lock()
        """An account has one set of drafts, so two reviews that are posted at once would mix."""

    # The repository and its people

    async def present_name(self) -> str:
        return (await self._project.details()).path_with_namespace

    async def account(self) -> Account | None:
        try:
            user = await self._project.rest.get(payloads.User, "user", "the token's account")
        except (AccessDenied, NotFound):
            return None
        address = f"{user.id}-{user.username}@users.noreply.{self._settings.host}"
        return Account(user.username, f"{user.username} <{address}>")

    async def may_write(self, login: str) -> bool:
        rest, what = self._project.rest, "people's roles"
        users = await rest.get(list[payloads.User], "users", what, {"username": login})
        # GitLab ignores an empty filter, and would list everyone.
        user = next((each for each in users if each.username.lower() == login.lower()), None)
        if user is None:
            return False
        path = await self._project.path(f"members/all/{user.id}")
        try:
            member = await rest.get(payloads.Member, path, what)
        except NotFound:
            return False
        is_active = member.state == member.membership_state == "active"
        return is_active and member.access_level >= _DEVELOPER

    async def require_right_to_open_pulls(self, head: str) -> None:
        source = ProjectClient(self._project.rest, head)
        await merge_requests.require_right_to_open(self._project, source)

    # Reading issues and pull requests

    async def issue(self, number: int) -> Issue:
        issue = await self._project.get(payloads.Issue, f"issues/{number}", f"issue #{number}")
        if issue.confidential:
            raise AccessDenied(
                f"Issue #{number} is confidential, so forkbot does not read it. "
                "Paste the part that everyone here may see."
            )
        state = "open" if issue.state == "opened" else issue.state
        return Issue(
            number=issue.iid,
            url=issue.web_url,
            title=issue.title,
            body=issue.description,
            author=issue.author.username,
            created=issue.created_at,
            labels=issue.labels,
            comment_count=issue.user_notes_count,
            state=f"{state} (moved)" if issue.moved_to_id else state,
        )

    async def pull(self, number: int) -> PullRequest:
        request = await merge_requests.read(self._project, number)
        return await merge_requests.as_pull(self._project, request)

    async def closed_by(self, number: int) -> str | None:
        closer = (await merge_requests.read(self._project, number)).closed_by
        return closer.username if closer else None

    async def files(self, number: int) -> list[ChangedFile]:
        return await merge_requests.files(self._project, number)

    # Without a token, GitLab shows a public project's descriptions but none of its notes.

    async def comments(self, topic: Topic) -> list[Comment]:
        return await self._notes.comments(topic) if self._has_token else []

    async def reviews(self, number: int) -> list[Comment]:
        return await self._notes.reviews(number) if self._has_token else []

    async def events(self, since: datetime) -> list[ForgeEvent]:
        return await events_since(self._project, self._notes, since)

    # Checks

    async def checks(self, pull: PullRequest) -> list[CheckState]:
        return await self._pipelines.states(pull)

    async def failed_checks(self, pull: PullRequest) -> list[CheckFailure]:
        return await self._pipelines.failures(pull)

    def unreadable_checks(self) -> list[UnreadableSource]:
        return self._pipelines.troubles()

    async def log(self, failure: CheckFailure) -> str:
        return await self._pipelines.log(failure)

    async def quote_ci(self, reference: CiReference) -> list[Quotation]:
        return await self._pipelines.quote(reference)

    # Writing

    async def open_pull(
        self, head: str, branch: str, *, base: str, title: str, body: str
    ) -> PullRequest:
        source = ProjectClient(self._project.rest, head)
        request = await merge_requests.create(self._project, source, branch, base, title, body)
        return await merge_requests.as_pull(self._project, request)

    async def edit_pull(self, number: int, title: str | None, body: str | None) -> PullRequest:
        request = await merge_requests.update(self._project, number, title, body)
        return await merge_requests.as_pull(self._project, request)

    async def mark_ready(self, number: int) -> None:
        await merge_requests.mark_ready(self._project, number)

    async def post_comment(self, topic: Topic, body: str) -> str:
        return await self._notes.post(topic, body)

    async def post_reply(self, pull: PullRequest, to: LineComment, body: str) -> str:
        return await self._notes.post(pull, body, to.conversation)

    async def post_review(
        self, pull: PullRequest, commit: str, body: str, comments: Sequence[NewLineComment]
    ) -> str:
        async with self._reviewing:
            await self._notes.post_on_lines(pull.number, commit, comments)
            return await self._notes.post(pull, body)
