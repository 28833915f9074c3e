"""What people do on a real Gitea, through its API and git."""

import re
import subprocess
import time
from contextlib import contextmanager
from datetime import datetime
from uuid import uuid4

from tests.standins.forge import ForgeWorld, PullView, Said
from tests.standins.gitea.process import ADMIN, PASSWORD, shared_gitea, wait_until

SCOPES = ("write:repository", "write:issue", "read:user")
_CHECKING = 1  # a pull request's status while Gitea looks for conflicts


class RealGitea(ForgeWorld):
    """Each test finds the server without repositories. forkbot's account is no administrator."""

    kind = "gitea"
    login = "forkbot"

    def __init__(self, folder):
        self._folder = folder
        self._rights = {self.login: "write", "carol": "write", "alice": "read", "mallory": "read"}
        self.name = None  # of the repository that was hosted first

    async def __aenter__(self):
        self.server = shared_gitea()
        self.url, self.api = self.server.url, self.server.api
        self._folder.mkdir(parents=True, exist_ok=True)
        self._settle()
        for repository in self.api("GET", "repos/search")["data"]:
            self.api("DELETE", f"repos/{repository['full_name']}")
        for organisation in self.api("GET", "admin/orgs"):
            self.api("DELETE", f"orgs/{organisation['name']}")
        for login in self._rights:
            self.add_user(login)
        self.token = self.new_token()
        self.env = {"GITEA_TOKEN": self.token}
        return self

    async def __aexit__(self, *exception):
        """The server stays for the next test, which clears it."""

    def settings(self):
        return f'[gitea]\nurl = "{self.url}"\npoll_seconds = 0.5\n'

    # Accounts

    def add_user(self, login):
        if not self._exists(login):
            account = {"username": login, "email": f"{login}@example.com", "password": PASSWORD}
            self.api("POST", "admin/users", account | {"must_change_password": False})

    def allow(self, login, permission, name=None):
        """Make someone a collaborator who may `read`, `write` or `admin`."""
        path = f"repos/{name or self.name}/collaborators/{login}"
        self.api("PUT", path, {"permission": permission})

    def new_token(self, scopes=SCOPES):
        address = f"{self.url}/api/v1/users/{self.login}/tokens"
        data = {"name": uuid4().hex, "scopes": scopes}
        created = self.server.http.post(address, json=data, auth=(self.login, PASSWORD))
        return created.raise_for_status().json()["sha1"]

    def expire_token(self):
        """Gitea's tokens never expire, so it is revoked. Its row is kept, to bring it back."""
        rows = "FROM access_token WHERE token_last_eight = ?"
        [self._revoked] = self.server.sql(f"SELECT * {rows}", self.token[-8:])
        self.server.sql(f"DELETE {rows}", self.token[-8:])

    def renew_token(self):
        places = ", ".join("?" * len(self._revoked))
        self.server.sql(f"INSERT INTO access_token VALUES ({places})", *self._revoked)

    def deny_writes(self):
        """A token's scopes cannot be changed through the API."""
        statement = "UPDATE access_token SET scope = ? WHERE token_last_eight = ?"
        self.server.sql(statement, ",".join(SCOPES).replace("write", "read"), self.token[-8:])

    # Repositories

    def host(self, name, source):
        owner, repository = self._with_owner(name)
        branch = self._git(source, "symbolic-ref", "--short", "HEAD")
        data = {"name": repository, "private": True, "default_branch": branch}
        self.api("POST", f"admin/users/{owner}/repos", data)
        refs = ["refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"]
        self._git(source, "push", "--no-verify", self._remote(name, ADMIN), *refs)
        self.name = self.name or name
        return self._shared(name)

    def fork(self, name, fork):
        owner, repository = self._with_owner(fork)
        if owner in self._rights:
            self.api("POST", f"repos/{name}/forks", {"name": repository}, by=owner)
        else:
            self.api("POST", f"repos/{name}/forks", {"name": repository, "organization": owner})
        return self._shared(fork)

    def commit(self, branch, files, *, force=False, fork=None):
        """A text of None deletes its file."""
        name, clone = fork or self.name, self._folder / f"clone-{uuid4().hex}"
        self._git(self._folder, "clone", self._bare(name), clone)
        is_continued = not force and self._git(clone, "branch", "-r", "--list", f"origin/{branch}")
        self._git(clone, "checkout", "--detach", f"origin/{branch}" if is_continued else "HEAD")
        for path, text in files.items():
            (clone / path).parent.mkdir(parents=True, exist_ok=True)
            (clone / path).unlink() if text is None else (clone / path).write_text(text)
        self._git(clone, "add", "--all", "--force")
        # The name of the clone keeps two commits of one second apart.
        self._git(clone, "commit", "--allow-empty", "-m", f"Change {branch}\n\n{clone.name}")
        self._settle()
        # Gitea begins its check a moment after the push, so `_settle` could otherwise miss it.
        repository = self.api("GET", f"repos/{name}")["id"]
        self.server.sql(
            "UPDATE pull_request SET status = ?1"
            " WHERE issue_id IN (SELECT id FROM issue WHERE NOT is_closed)"
            " AND (?2, ?3) IN (VALUES (head_repo_id, head_branch), (base_repo_id, base_branch))",
            *(_CHECKING, repository, branch),
        )
        self._git(clone, "push", "--force", self._remote(name), f"HEAD:refs/heads/{branch}")
        self._settle()
        return self._git(clone, "rev-parse", "HEAD")

    def git(self, *arguments):
        self._settle()
        return self._git(self._bare(self.name), *arguments)

    # Issues and pull requests

    def in_repository(self, method, path, data=None, *, by=ADMIN):
        return self.api(method, f"repos/{self.name}/{path}", data, by=by)

    def add_issue(self, title, body, author="alice"):
        data = {"title": title, "body": body}
        return self.in_repository("POST", "issues", data, by=author)["number"]

    def add_pull(self, branch, title="A change", body="", author="alice", base=None, fork=None):
        head = f"{fork.partition('/')[0]}:{branch}" if fork else branch
        base = base or self.api("GET", f"repos/{self.name}")["default_branch"]
        data = {"head": head, "base": base, "title": title, "body": body}
        return self.in_repository("POST", "pulls", data, by=author)["number"]

    def comment(self, number, author, text, *, issue=False):
        path = f"issues/{number}/comments"
        return self.in_repository("POST", path, {"body": text}, by=author)["html_url"]

    def review(self, number, author, text, path=None, line=None):
        self._settle()
        on_line = {"comments": [{"path": path, "new_position": line, "body": text}]}
        data = {"event": "COMMENT"} | (on_line if path else {"body": text})
        return self.in_repository("POST", f"pulls/{number}/reviews", data, by=author)["id"]

    def edit_comments(self, number, author, text, *, by):
        for each in self.in_repository("GET", f"issues/{number}/comments"):
            if each["user"]["login"] == author:
                # Gitea keeps whole seconds, so an edit in the comment's own second leaves no trace.
                later = datetime.fromisoformat(each["created_at"]).timestamp() + 1
                wait_until(lambda later=later: time.time() >= later, "the next second")
                self.in_repository("PATCH", f"issues/comments/{each['id']}", {"body": text}, by=by)

    def delete_comments(self, number, author):
        for listing, folder in (
            (f"issues/{number}/comments", "issues/comments"),
            (f"pulls/{number}/reviews", f"pulls/{number}/reviews"),
        ):
            for each in self.in_repository("GET", listing):
                if each["user"]["login"] == author:
                    self.in_repository("DELETE", f"{folder}/{each['id']}")

    def label(self, number, by, name, *, issue=False):
        if name not in [label["name"] for label in self.in_repository("GET", "labels")]:
            self.in_repository("POST", "labels", {"name": name, "color": "#336699"})
        with self._writing(by):
            self.in_repository("POST", f"issues/{number}/labels", {"labels": [name]}, by=by)

    def add_status(self, number, context, state, description):
        self._settle()
        commit = self.in_repository("GET", f"pulls/{number}")["head"]["sha"]
        data = {"context": context, "state": state, "description": description}
        self.in_repository("POST", f"statuses/{commit}", data, by="carol")

    def merge(self, number, by="carol"):
        """Gitea merges no draft, so one is first marked ready, as a person would have to."""
        pull = self.in_repository("GET", f"pulls/{number}")
        if pull["draft"]:
            self.in_repository("PATCH", f"pulls/{number}", {"title": _title(pull)}, by=by)

        def try_merge():
            self._settle()
            path = f"repos/{self.name}/pulls/{number}/merge"
            response = self.server.send("POST", path, {"Do": "merge"}, by=by)
            # After forkbot's push, Gitea may begin its check only now.
            assert response.is_success or "try again later" in response.text, response.text
            return response.is_success

        wait_until(try_merge, "merge")

    def close(self, number, by="carol"):
        self.in_repository("PATCH", f"issues/{number}", {"state": "closed"}, by=by)

    def pull_views(self):
        return [
            PullView(
                number=pull["number"],
                title=_title(pull),
                body=pull["body"],
                state="merged" if pull["merged"] else pull["state"],
                draft=pull["draft"],
                head=pull["head"]["label"],
                commit=pull["head"]["sha"],
            )
            for pull in sorted(
                self.in_repository("GET", "pulls?state=all"), key=lambda p: p["number"]
            )
        ]

    def said(self, number, *, issue=False):
        written = self.in_repository("GET", f"issues/{number}/comments")
        for review in [] if issue else self.in_repository("GET", f"pulls/{number}/reviews"):
            if review["state"] != "PENDING":
                path = f"pulls/{number}/reviews/{review['id']}/comments"
                written += [review, *self.in_repository("GET", path)]
        written = [each for each in written if each["body"]]
        # One counter numbers all kinds of comment, and a review's address has its number too.
        written.sort(key=lambda each: int(each["html_url"].rpartition("-")[2]))
        return [
            Said(each["user"]["login"], each["body"], each.get("path"), each.get("position"))
            for each in written
        ]

    def _settle(self):
        """Wait until Gitea has moved each open pull request's ref, and has checked it."""
        query = """
            SELECT pull.status, base.owner_name || '/' || base.name, pull."index", branch.commit_id
            FROM pull_request pull
            JOIN issue ON issue.id = pull.issue_id AND NOT issue.is_closed
            JOIN repository base ON base.id = pull.base_repo_id
            JOIN branch ON branch.repo_id = pull.head_repo_id AND branch.name = pull.head_branch
        """

        def is_settled(status, name, number, commit):
            ref = ["for-each-ref", "--format=%(objectname)", f"refs/pull/{number}/head"]
            return status != _CHECKING and self._git(self._bare(name), *ref) == commit

        wait_until(lambda: all(is_settled(*row) for row in self.server.sql(query)), "its checks")

    @contextmanager
    def _writing(self, login):
        """Lend write access to someone who lacks it, since Gitea has no role that only labels."""
        if self._rights.get(login) != "read":
            yield
            return
        self.allow(login, "write")
        yield
        self.allow(login, "read")

    def _exists(self, owner):
        return self.server.send("GET", f"users/{owner}").is_success

    def _with_owner(self, name):
        """Split a repository's path, and create its owner as an organisation if there is none."""
        owner, repository = name.split("/")
        if not self._exists(owner):
            self.api("POST", "orgs", {"username": owner})
        return owner, repository

    def _shared(self, name):
        for login, permission in self._rights.items():
            if not name.startswith(f"{login}/"):
                self.allow(login, permission, name)
        return f"{self.url}/{name}"

    def _bare(self, name):
        return self.server.folder / "repositories" / f"{name.lower()}.git"

    def _remote(self, name, login="carol"):
        return f"{self.url.replace('//', f'//{login}:{PASSWORD}@')}/{name}.git"

    def _git(self, folder, *arguments):
        identity = ["-c", "user.name=carol", "-c", "user.email=carol@example.com"]
        command = ["git", "-C", folder, *identity, *arguments]
        ran = subprocess.run(command, env=self.server.env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()


def _title(pull):
    return re.sub(r"^WIP: *", "", pull["title"])
