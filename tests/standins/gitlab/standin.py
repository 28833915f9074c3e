"""The stand-in's controls: what people and CI do on GitLab, and what goes wrong there."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import timedelta
from threading import Lock

from aiohttp import web

from ..forge import ForgeWorld, PullView, Said
from ..git import GitServer
from ..github.branches import push_files
from ..github.world import Repo
from . import quick_actions
from .api import PREFIX, application
from .routes import Refusal
from .world import DEVELOPER, DRAFT, GUEST, REPORTER, Issue, MergeRequest, Note, Pipeline, Project

TOKEN = "glpat-standin0123456789abcd"


@dataclass(eq=False)
class Mishap:
    method: str | None
    at: str
    happen: Callable[[], object]


class GitLabStandin(ForgeWorld):
    kind = "gitlab"
    login = "forkbot"
    bot_login = "project_7_bot_4f1c0de"

    def __init__(self, folder):
        self.server = GitServer(folder)
        self.token = self.server.token = TOKEN
        self.env = {"GITLAB_TOKEN": TOKEN}
        self.scope = "api"
        self.users = [self.login, self.bot_login, "carol", "alice", "mallory"]
        self.blocked = set()
        self.projects, self.issues, self.merge_requests, self.pipelines = [], [], [], []
        self.quick_actions = []  # the (user, name) of each that has run
        self.exchanges = []
        self.mishaps = []
        self.faults = []  # the stand-in's own, and requests that GitLab would not understand
        self._refreshing = Lock()  # git's requests come in threads of their own
        self.server.gate = self._before_git_request

    async def __aenter__(self):
        async with AsyncExitStack() as stack:
            stack.enter_context(self.server)
            runner = web.AppRunner(application(self), access_log=None, shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.api_url = f"http://127.0.0.1:{runner.addresses[0][1]}{PREFIX}"
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception):
        await self._stack.aclose()
        assert not self.faults, self.faults

    def settings(self):
        places = f'url = "{self.server.url}"\napi_url = "{self.api_url}"'
        return f"[gitlab]\n{places}\npoll_seconds = 0.2\n"

    # Projects

    @property
    def project(self):
        return self.projects[0]

    def project_at(self, path):
        return next(each for each in self.projects if each.path == path) if path else self.project

    def host(self, name, source):
        url = self.server.host(name, source)
        members = dict.fromkeys([self.login, self.bot_login, "carol"], DEVELOPER)
        members |= {"alice": REPORTER, "mallory": GUEST}
        self.projects.append(Project(name, url, Repo(name, url, self.server.folder(name)), members))
        return url

    def fork(self, name, fork):
        url = self.host(fork, self.project_at(name).repo.folder)
        self.projects[-1].parent = self.project_at(name)
        return url

    def move(self, name, new_name):
        project = self.project_at(name)
        project.old_paths.append(name.lower())
        project.path, project.url = new_name, f"{self.server.url}/{new_name}"

    def commit(self, branch, files, *, force=False, fork=None):
        commit = push_files(self.project_at(fork).repo, branch, files, force)
        self.refreshed()
        return commit

    def git(self, *arguments):
        self.refreshed()
        return self.project.repo.git(*arguments)

    # Issues and merge requests

    def refreshed(self):
        with self._refreshing:
            return [request.refresh() for request in self.merge_requests]

    def _before_git_request(self, password, address, body):
        """A fetch must find the heads of merge requests as the last push left them."""
        self.refreshed()

    def topic(self, number, issue=False):
        topics = self.issues if issue else self.refreshed()
        return next(each for each in topics if (each.project, each.iid) == (self.project, number))

    def add_issue(self, title, body, author="alice", confidential=False):
        issue = Issue(self.project, len(self.issues) + 1, title, body, author)
        issue.confidential = confidential
        self.issues.append(issue)
        return issue.iid

    def add_pull(self, branch, title="A change", body="", author="alice", base=None, fork=None):
        source, base = self.project_at(fork), base or self.project.repo.default_branch
        return self.open_merge_request(author, source, branch, self.project, base, title, body).iid

    def open_merge_request(self, author, source, branch, target, base, title, text):
        iid = 1 + sum(each.project is target for each in self.merge_requests)
        ends = {"source": source, "source_branch": branch, "target_branch": base}
        request = MergeRequest(target, iid, title, None, author, **ends).refresh()
        request.description = text and quick_actions.run(self, request, author, text)
        self.merge_requests.append(request)
        return request

    def describe(self, topic, by, text):
        text = quick_actions.run(self, topic, by, text)
        if text != topic.description:
            topic.description = text
            topic.add_note(Note(by, "changed the description", system=True))

    def edit_description(self, number, text, *, by="carol", issue=False):
        self.describe(self.topic(number, issue), by, text)

    def label(self, number, by, name, *, issue=False):
        self.topic(number, issue).add_label(by, name)

    def merge(self, number, by="carol"):
        self.topic(number).merge(by)

    def close(self, number, by="carol"):
        self.topic(number).end("closed", by)

    def pull_views(self):
        return [
            PullView(
                number=each.iid,
                title=DRAFT.sub("", each.title),
                body=each.description or "",
                state="open" if each.state == "opened" else each.state,
                draft=bool(DRAFT.match(each.title)),
                head=each.source_branch,
                commit=each.sha,
            )
            for each in self.refreshed()
            if each.project is self.project
        ]

    # Notes

    def comment(self, number, author, text, *, issue=False, **details):
        """`details` are fields of a `Note`, such as `internal`."""
        topic = self.topic(number, issue)
        return f"{topic.url}#note_{topic.add_note(Note(author, text, **details)).id}"

    def review(self, number, author, text, path=None, line=None, **position):
        """`position` replaces parts of the position, such as `old_line`."""
        if path is None:
            return self.comment(number, author, text)
        request = self.topic(number)
        diff = next(each for each in request.diffs if each.new_path == path)
        old = next((old for old, new in diff.lines() if line and new == line), None)
        at = request.diff_refs | {"old_path": diff.old_path, "new_path": path}
        at |= {"position_type": "text", "old_line": old, "new_line": line}
        return self.comment(number, author, text, position=at | position)

    def answer(self, first, author, text):
        """Return a note for the discussion that `first` began. It has yet to be added."""
        shared = {"position": first.position, "internal": first.internal}
        return Note(author, text, discussion=first.discussion, **shared)

    def edit_comments(self, number, author, text, *, by):
        for note in self.topic(number).notes:
            if note.author == author and not (note.system or note.position):
                # Nobody types as fast as a test.
                note.body, note.updated_at = text, note.created_at + timedelta(seconds=5)

    def delete_comments(self, number, author):
        request = self.topic(number)
        request.notes = [note for note in request.notes if note.system or note.author != author]

    def said(self, number, *, issue=False):
        notes = [note for note in self.topic(number, issue).notes if not note.system]
        places = [note.position or {} for note in notes]
        return [
            Said(note.author, note.body, at.get("new_path"), at.get("new_line"))
            for note, at in zip(notes, places, strict=True)
        ]

    # Pipelines

    def add_pipeline(self, project, sha, ref):
        self.pipelines.append(pipeline := Pipeline(project, sha, ref))
        return pipeline

    def pipeline(self, number):
        """Return the pipeline of a merge request's head, which runs in the source project."""
        request = self.topic(number)
        if not request.head_pipeline or request.head_pipeline.sha != request.sha:
            place = request.source, request.sha, request.source_branch
            request.head_pipeline = self.add_pipeline(*place)
        return request.head_pipeline

    def add_status(self, number, context, state, description):
        status = "failed" if state == "failure" else state
        self.pipeline(number).add(context, status, kind="generic", description=description)

    # Failures

    def expire_token(self):
        self.server.token = "glpat-nobody-has-this-one"

    def renew_token(self):
        self.server.token = self.token

    def deny_writes(self):
        self.scope, self.server.read_only = "read_api", True

    def before(self, method, at, happen):
        """Call `happen` just before the next request whose path ends in `at` is answered."""
        self.mishaps.append(Mishap(method, at, happen))

    def fail_once(self, status, message, headers=None, at="", method=None):
        def refuse():
            raise Refusal(status, message, headers)

        self.before(method, at, refuse)
