"""The table of endpoints, with the permissions that open each."""

from dataclasses import dataclass

from .replies import Listing, Reply, only
from .world import Pull, Repo

ROUTES = {}


@dataclass
class Call:
    github: object
    repo: Repo | None
    variables: dict
    query: dict
    body: dict | None

    def find(self, things, variable, by="id"):
        wanted = self.variables[variable]
        return only(t for t in things if t.repo is self.repo and str(getattr(t, by)) == wanted)

    def in_order(self, items, direction):
        """List items in the order that was asked for. `direction` is the endpoint's default."""
        field = f"{self.query.get('sort', 'created')}_at"
        descending = self.query.get("direction", direction) == "desc"
        return Listing(sorted(items, key=lambda item: item[field], reverse=descending))

    @property
    def topics(self):
        topics = self.github.topics.values()
        return [topic for topic in topics if topic.repo is self.repo and not topic.moved_to]

    @property
    def topic(self):
        topic = self.find(self.github.topics.values(), "issue_number", by="number")
        if moved := topic.moved_to:
            place = f"{self.github.api_url}/repositories/{moved.repo.id}/issues/{moved.number}"
            raise Reply(301, {"message": "Moved Permanently", "url": place}, {"Location": place})
        return topic

    @property
    def pull(self):
        pulls = (topic for topic in self.github.topics.values() if isinstance(topic, Pull))
        return self.find(pulls, "pull_number", by="number").follow()

    @property
    def attempt(self):
        run = self.find(self.github.runs, "run_id")
        wanted = int(self.variables.get("attempt_number", run.attempt))
        return run, only(attempt for attempt in range(1, run.attempt + 1) if attempt == wanted)

    @property
    def job(self):
        return self.find((check for check in self.github.checks if check.run), "job_id")


def route(path, *permissions, method="GET", under="/repos/{owner}/{repo}"):
    def add(handler):
        ROUTES[method, under + path] = (handler, permissions)
        return handler

    return add
