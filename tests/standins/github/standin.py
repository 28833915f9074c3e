"""The stand-in's controls: what people and CI do on GitHub, and what goes wrong there."""

import time
from contextlib import AsyncExitStack

from aiohttp import web

from ..forge import ForgeWorld, PullView, Said
from ..git import TOKEN, GitServer
from .api import PREFIX, Api
from .branches import push_files
from .replies import error
from .storage import storage
from .topic_routes import open_pull
from .world import (
    CLOCK,
    OWNER_OF_TOKEN,
    Check,
    Comment,
    Environment,
    Issue,
    Pull,
    Repo,
    Run,
    Status,
    let_pass,
    now,
)


class _Git(GitServer):
    """The git server. Calling it runs a command in the first repository, as `ForgeWorld.git`."""

    def __init__(self, folder, github):
        super().__init__(folder)
        self._github = github

    def __call__(self, *arguments):
        return self._github.repo.git(*arguments)


class GitHubStandin(ForgeWorld):
    """Issues, pull requests and runs go to the repository that was hosted first."""

    kind = "github"
    bot_login = "renovate[bot]"

    def __init__(self, folder):
        CLOCK.reset()
        self._git = _Git(folder, self)
        self.login = OWNER_OF_TOKEN
        self.token = TOKEN
        self.app = None  # an AppStandin, once a test has made one
        self.token_owner = None  # the one owner that a fine-grained token serves
        self.writers = {"carol"}
        self.has_drafts = True
        self.fork_collab = True  # whether a fork's branch can be opened to the maintainers
        self.requests = []  # (method, path, status)
        self.refused = []  # the client's own mistakes, and every 422
        self.faults = []  # the stand-in's own, which fail the test
        self.repos, self.topics = {}, {}
        self.runs, self.checks, self.statuses, self.mishaps = [], [], [], []
        self.before = {}  # by a path's end, what happens just before the next request for it
        self.denied, self.limited_until = set(), 0

    async def __aenter__(self):
        async with AsyncExitStack() as stack:
            stack.enter_context(self.git)
            self.api_url = await _serve(Api(self).app, stack) + PREFIX
            self.storage_url = await _serve(storage(self), stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception):
        await self._stack.aclose()
        assert not self.faults, self.faults

    def settings(self):
        return f'[github]\nurl = "{self.git.url}"\napi_url = "{self.api_url}"\npoll_seconds = 0.2\n'

    @property
    def git(self):
        return self._git

    @property
    def env(self):
        return {"GITHUB_TOKEN": self.token}

    @property
    def repo(self):
        return next(iter(self.repos.values()))

    @property
    def pulls(self):
        return [topic.follow() for topic in self.topics.values() if isinstance(topic, Pull)]

    def host(self, name, source, public=False):
        url = self.git.host(name, source)
        self.repos[name.lower()] = Repo(name, url, self.git.folder(name), public)
        return url

    def fork(self, name, fork):
        url = self.host(fork, self.repos[name.lower()].folder)
        self.repos[fork.lower()].parent = self.repos[name.lower()]
        return url

    def rename(self, name, new_name):
        repo = self.repos[new_name.lower()] = self.repos[name.lower()]
        repo.name, repo.url = new_name, f"{self.git.url}/{new_name}"

    def commit(self, branch, files, *, force=False, fork=None):
        commit = push_files(self.repos[fork.lower()] if fork else self.repo, branch, files, force)
        for pull in self.topics.values():
            if isinstance(pull, Pull):
                pull.follow()
        return commit

    def add_issue(self, title, body, author="alice", comments=(), labels=()):
        issue = Issue(self.repo, len(self.topics) + 1, title, body, author, labels)
        issue.comments = [Comment(*comment) for comment in comments]
        self.topics[issue.number] = issue
        return issue.number

    def transfer(self, number, name):
        issue = self.topics[number]
        moved = self.topics[self.add_issue(issue.title, issue.body, issue.author)]
        moved.repo, issue.moved_to = self.repos[name.lower()], moved

    def add_pull(self, branch, title="A change", body="", author="alice", base=None, fork=None):
        """`fork` is the OWNER/NAME of the fork that has the branch."""
        head = self.repos[fork.lower()] if fork else self.repo
        details = {"title": title, "body": body, "author": author}
        base = base or self.repo.default_branch
        return open_pull(self, self.repo, head, branch, base, **details).number

    def comment(self, number, author, text, hidden=False, *, issue=False):
        """Add a comment, and return its web address."""
        comment = self.topics[number].add_comment(Comment(author, text, hidden))
        return f"{self.topics[number].url}#issuecomment-{comment.id}"

    def review(self, number, author, text, path=None, line=None, state="COMMENTED", lines=()):
        """With `path`, the text is a comment on that file. `lines` adds (path, line, text)."""
        if path:
            text, lines = "", [(path, line, text), *lines]
        comments = [Comment(author, said, path=file, line=at) for file, at, said in lines]
        return self.topics[number].follow().add_review(author, text, state, comments)

    def edit_comments(self, number, author, text, *, by):
        for comment in self.topics[number].comments:
            if comment.author == author:
                self.edit(number, comment, text)

    def edit(self, number, thing, text):
        """Replace the text of a topic, or of a comment or a review under it."""
        setattr(thing, "body" if isinstance(thing, Issue) else "text", text)
        thing.edited_at = self.topics[number].updated_at = now()

    def delete_comments(self, number, author):
        pull = self.topics[number]
        pull.comments = [each for each in pull.comments if each.author != author]
        pull.reviews = [each for each in pull.reviews if each.author != author]

    def label(self, number, by, name, *, issue=False):
        topic = self.topics[number]
        topic.labels = (*topic.labels, name)
        topic.add_event("labeled", by, name)

    def pull_views(self):
        return [
            PullView(it.number, it.title, it.body or "", it.state, it.draft, it.head, it.commit)
            for it in self.pulls
        ]

    def said(self, number, *, issue=False):
        topic = self.topics[number]
        texts = list(topic.comments)
        if isinstance(topic, Pull):
            texts += [*(each for each in topic.reviews if each.text), *topic.lines]
        return [
            Said(it.author, it.text, getattr(it, "path", None), getattr(it, "line", None))
            for it in sorted(texts, key=lambda it: it.time)
        ]

    def merge(self, number, by="carol", squash=False):
        pull, git = self.topics[number].follow(), self.topics[number].repo.git
        base = f"refs/heads/{pull.base}"
        tree = git("merge-tree", "--write-tree", base, pull.commit)
        parents = ["-p", base] if squash else ["-p", base, "-p", pull.commit]
        merged = git("commit-tree", tree, *parents, "-m", f"Merge #{number}")
        git("update-ref", base, merged)
        pull.state, pull.ended_at, pull.ended_by = "merged", now(), by
        pull.add_event("merged", by)

    def close(self, number, by="carol"):
        topic = self.topics[number]
        topic.state, topic.ended_at, topic.ended_by = "closed", now(), by
        topic.add_event("closed", by)

    def reopen(self, number):
        topic = self.topics[number]
        assert topic.state == "closed", "GitHub reopens only what was closed without a merge"
        topic.state, topic.ended_at, topic.ended_by = "open", None, None

    def fail_check(self, number, name, log, conclusion="failure"):
        """A job on the present head. A name used there before runs again. No log: it expired."""
        pull = self.topics[number].follow()
        run = next((r for r in self.runs if (r.commit, r.name) == (pull.commit, name)), None)
        if run:
            run.attempt += 1
        return self.add_job(run or self.start_run(name, number), name, log, conclusion)

    def pass_check(self, number, name):
        return self.fail_check(number, name, "ok", "success")

    def add_run(self, name, log):
        """The web address of a run that failed on the default branch."""
        return self.add_job(self.start_run(name), name, log).run.url

    def start_run(self, name, number=None, ending=None):
        """Left without jobs, it failed to start. With `action_required`, it awaits approval."""
        branch = self.topics[number].head if number else self.repo.default_branch
        commit = self.topics[number].follow().commit if number else self.repo.tip(branch)
        self.runs.append(run := Run(self.repo, commit, branch, name, ending=ending))
        return run

    def add_job(self, run, name, log, conclusion="failure"):
        job = Check(self.repo, run.commit, name, conclusion, log, run, run.attempt)
        run.jobs.append(job)
        self.checks.append(job)
        return job

    def cancel_job(self, run, name, log="", cause=None):
        """A job that Actions stopped. One that had not started has no log and no annotation."""
        job = self.add_job(run, name, log, "cancelled")
        job.errors = (cause, "The operation was canceled.") if cause else ()
        return job

    def time_out_job(self, run, name, log):
        """Add a job that ran too long. GitHub reports it as `cancelled`, never as `timed_out`."""
        let_pass(minutes=30)
        cause = "The job has exceeded the maximum execution time of 30m0s"
        return self.cancel_job(run, name, log, cause)

    def hold_job(self, run, name, environment, reviewers=(), wait_timer=0):
        job = self.add_job(run, name, None, conclusion=None)
        job.environment = Environment(environment, reviewers, wait_timer)
        return job

    def add_app_check(self, number, name, summary, conclusion="failure"):
        commit = self.topics[number].follow().commit
        self.checks.append(check := Check(self.repo, commit, name, conclusion, summary))
        return check

    def add_status(self, number, context, state, description):
        commit = self.topics[number].follow().commit
        self.statuses.append(Status(commit, context, state, description))

    def expire_token(self):
        self.git.token = "ghp_nobody_has_this_one"

    def renew_token(self):
        self.git.token = self.token

    def use_fine_grained_token(self, owner):
        self.token = self.git.token = "github_pat_standin0123456789_abcdefghijklmnopqrstuvwxyz"
        self.token_owner = owner
        self.deny("checks")

    def exhaust_rate_limit(self, seconds):
        self.limited_until = time.time() + seconds

    def lift_rate_limit(self):
        self.limited_until = 0

    def deny(self, permission):
        """Take permissions from the token, such as `checks`.

        `pull_requests=write` leaves reading allowed, and `contents` stops pushes.
        """
        known = ("actions", "checks", "contents", "issues", "metadata", "pull_requests", "statuses")
        assert permission.partition("=")[0] in known, f"not one of {known}"
        self.denied.add(permission)
        self.git.read_only |= permission.startswith("contents")

    def deny_writes(self):
        for name in ("contents", "issues", "pull_requests"):
            self.deny(f"{name}=write")

    def denies(self, permission):
        """Return whether the token lacks a permission, such as `issues=read`."""
        return bool({permission, permission.partition("=")[0]} & self.denied)

    def fail_once(self, status, message, headers=None, at=""):
        """The next request with `at` in its path gets this answer."""
        self.mishaps.append((at, error(status, message, headers)))


async def _serve(app, stack):
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"
