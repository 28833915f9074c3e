"""The endpoints for the token's account, a repository, its issues and its pull requests."""

from . import shapes
from .replies import Listing, Reply, error, invalid
from .routes import route
from .world import Pull


@route("/user", under="")
def account(call):
    return shapes.account(call.github.login)


@route("", "metadata=read")
def repository(call):
    return shapes.full_repository(call.repo)


@route("/collaborators/{username}/permission", "metadata=read")
def permission(call):
    login = call.variables["username"]
    if login == "ghost" or login.endswith("[bot]"):
        raise error(404, f"{login} is not a user")
    role = {"role_name": "write" if login in call.github.writers else "read"}
    return role | {"permission": role["role_name"], "user": shapes.user(login) | role}


@route("/issues/{issue_number}", "issues=read")
def issue(call):
    return shapes.issue(call.topic)


@route("/issues/{issue_number}/comments", "issues=read", "pull_requests=read")
def comments(call):
    topic = call.topic
    return Listing([shapes.comment(topic, comment) for comment in topic.comments])


@route("/pulls", "pull_requests=read")
def pulls(call):
    state, head = call.query.get("state", "open"), call.query.get("head", "")
    found = [
        shapes.simple_pull(pull)
        for pull in call.github.pulls
        # GitHub ignores a head that names no owner.
        if pull.repo is call.repo and (":" not in head or head == _label(pull))
    ]
    return call.in_order([pull for pull in found if state in ("all", pull["state"])], "desc")


@route("/pulls", "pull_requests=write", method="POST")
def create_pull(call):
    body, github = call.body, call.github
    for name in ("title", "head", "base"):
        if not body.get(name):
            raise invalid(field=name, code="missing_field")
    _check_sizes(body)
    owner, _, branch = body["head"].rpartition(":")
    network = [call.repo, *(repo for repo in github.repos.values() if repo.parent is call.repo)]
    heads = (repo for repo in network if repo.owner == (owner or call.repo.owner))
    head = next((repo for repo in heads if body.get("head_repo") in (None, repo.name)), None)
    if head and not head.writable:
        raise invalid(resource="Issue", code="custom", message="must be a collaborator")
    if body.get("draft") and not github.has_drafts:
        raise error(422, "Draft pull requests are not supported in this repository.")
    if head is not call.repo and not github.fork_collab and body.get("maintainer_can_modify", True):
        text = "fork_collab Fork collab can't be granted by someone without permission"
        raise invalid(code="custom", field="fork_collab", message=text)
    details = {"title": body["title"], "body": body.get("body"), "draft": body.get("draft", False)}
    pull = open_pull(github, call.repo, head, branch, body["base"], author=github.login, **details)
    return Reply(201, shapes.pull(pull))


def open_pull(github, repo, head_repo, head, base, **details):
    if not (base_commit := repo.tip(base)):
        raise invalid(field="base", code="invalid")
    if not head_repo or not (tip := head_repo.tip(head)):
        raise invalid(field="head", code="invalid")
    for pull in github.pulls:
        if (pull.head_repo, pull.head, pull.base, pull.state) == (head_repo, head, base, "open"):
            text = f"A pull request already exists for {_label(pull)}."
            raise invalid(code="custom", message=text)
    if repo.git("merge-base", tip, base_commit, check=False) == tip:
        raise invalid(code="custom", message=f"No commits between {base} and {head}")
    branches = {"head_repo": head_repo, "head": head, "base": base, "base_commit": base_commit}
    pull = Pull(repo, len(github.topics) + 1, **branches, **details)
    github.topics[pull.number] = pull
    return pull.follow()


def _label(pull):
    return f"{pull.head_repo.owner}:{pull.head}"


def _check_sizes(body):
    for name, most in (("title", 256), ("body", 65_536)):
        if len(body.get(name, "")) > most:
            text = f"{name} is too long (maximum is {most} characters)"
            raise invalid(resource="Issue", code="custom", field=name, message=text)


@route("/pulls/{pull_number}", "pull_requests=read")
def pull(call):
    return shapes.pull(call.pull)


@route("/pulls/{pull_number}", "pull_requests=write", method="PATCH")
def update_pull(call):
    pull = call.pull
    _check_sizes(call.body)
    if call.body.get("title") == "":
        raise invalid(field="title", code="missing_field")
    pull.title, pull.body = call.body.get("title", pull.title), call.body.get("body", pull.body)
    return shapes.pull(pull)


@route("/pulls/{pull_number}/files", "pull_requests=read")
def files(call):
    pull = call.pull
    return Listing([shapes.file(pull, file) for file in pull.files])


@route("/pulls/{pull_number}/reviews", "pull_requests=read")
def reviews(call):
    pull = call.pull
    return Listing([shapes.review(pull, review) for review in pull.reviews])


@route("/pulls/{pull_number}/comments", "pull_requests=read")
def line_comments(call):
    pull = call.pull
    found = [shapes.line_comment(pull, r, line) for r in pull.reviews for line in r.lines]
    descending = "sort" in call.query and call.query.get("direction") == "desc"
    return Listing(found[::-1] if descending else found)
