"""What the stand-in's endpoints answer with."""

from dataclasses import dataclass, field


@dataclass
class Reply(Exception):
    status: int
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class Listing:
    """A list that is served in pages, bare or under `key` beside `rest`."""

    items: list
    key: str | None = None
    rest: dict = field(default_factory=dict)


def error(status, message, headers=None, **more):
    body = {"message": message, "documentation_url": "https://docs.github.com/rest"}
    return Reply(status, body | more | {"status": str(status)}, headers or {})


def denial(*permissions):
    accepted = {"X-Accepted-GitHub-Permissions": "; ".join(permissions)}
    return error(403, "Resource not accessible by personal access token", accepted)


def invalid(**fault):
    return error(422, "Validation Failed", errors=[{"resource": "PullRequest", **fault}])


def only(things):
    for thing in things:
        return thing
    raise error(404, "Not Found")
