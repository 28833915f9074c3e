"""What every request to GitHub goes through: token, rate limit, redirects, pages and ETags."""

import json
import math
import time
from hashlib import sha256
from typing import NamedTuple

from aiohttp import web

from . import check_routes, graphql, talk_routes, topic_routes  # noqa: F401 (they fill ROUTES)
from .description import description
from .replies import Listing, Reply, denial, error, only
from .routes import ROUTES, Call

PREFIX = "/api/v3"
_NEVER_ANONYMOUS = ("/permission", "/logs", "/user")


class Request(NamedTuple):
    method: str
    path: str
    status: int


class Api:
    def __init__(self, github):
        self._github = github
        self._description = description(tuple(ROUTES))
        self._used = 0
        self.app = web.Application()
        self.app.router.add_post("/api/graphql", self._graphql)
        for method, path in sorted(ROUTES, key=lambda route: route[1]):  # words before variables
            by_id = path.replace("/repos/{owner}/{repo}", "/repositories/{id}")
            for address in {path, by_id}:
                self.app.router.add_route(method, PREFIX + address, self._handler(path))
        self.app.router.add_route("*", "/{rest:.*}", self._handler(None))

    async def _graphql(self, request):
        try:
            if not self._admit(request):
                raise error(401, "This endpoint requires you to be authenticated.")
            body = await request.json()
            reply = self._intercepted(request, "/graphql", body)
            reply = reply or graphql.answer(self._github, body)
        except Reply as early:
            reply = early
        self._github.requests.append(Request("POST", "/graphql", reply.status))
        return self._response(request, reply)

    def _handler(self, path):
        async def handle(request):
            github, name = self._github, f"{request.method} {request.path_qs}"
            body = await request.json() if request.can_read_body else None
            try:
                reply = self._answer(request, path, body)
            except Reply as early:
                reply = early
            except Exception as bug:
                github.faults.append(f"{name}: {bug!r}")
                raise
            if reply.status == 422:
                github.refused.append(f"{name}: {reply.body}")
            response = self._response(request, reply)
            if self._description and path and response.status != 304:
                faults = self._description.response_faults
                github.faults += [
                    f"{name}: {fault}"
                    for fault in faults(request.method, path, reply.status, reply.body)
                ]
            short = request.path.removeprefix(PREFIX)
            github.requests.append(Request(request.method, short, response.status))
            return response

        return handle

    def _answer(self, request, path, body):
        self._check_form(request, path, body)
        has_token = self._admit(request)
        if reply := self._intercepted(request, path, body):
            return reply
        repo = None if path == "/user" else self._repository(request, has_token)
        handler, permissions = ROUTES[request.method, path]
        if not has_token and (request.method != "GET" or path.endswith(_NEVER_ANONYMOUS)):
            raise error(401, "Requires authentication")
        is_denied = all(map(self._github.denies, permissions))
        if repo and has_token and self._github.token_owner not in (None, repo.owner):
            if not repo.public:
                raise error(404, "Not Found")
            is_denied = request.method != "GET"
        if permissions and is_denied:
            raise denial(*permissions)
        match handler(Call(self._github, repo, request.match_info, request.query, body)):
            case Reply() as reply:
                return reply
            case Listing() as listing:
                return _page(request, listing)
            case thing:
                return Reply(200, thing)

    def _intercepted(self, request, path, body):
        return self._github.app and self._github.app.intercept(request, path, body)

    def _check_form(self, request, path, body):
        faults, status = [], 400
        if not request.headers.get("User-Agent"):
            faults, status = ["Please make sure your request has a User-Agent header"], 403
        elif path is None:
            faults, status = ["Not Found"], 404
        elif self._description:
            variables = {name: text for name, text in request.match_info.items() if name != "id"}
            check = self._description.request_faults
            faults = check(request.method, path, variables, request.query, body)
        if faults:
            self._github.refused.append(f"{request.method} {request.path_qs}: {'; '.join(faults)}")
            raise error(status, "; ".join(faults))

    def _admit(self, request):
        github, login = self._github, request.headers.get("Authorization")
        scheme, _, token = (login or "").partition(" ")
        is_good = (
            scheme.lower() in ("token", "bearer") and token == github.git.token == github.token
        ) or bool(login and github.app and github.app.accepts(scheme, token))
        if login and not is_good:
            raise error(401, "Bad credentials")
        for end in [end for end in github.before if request.path.endswith(end)]:
            github.before.pop(end)()
        for part, reply in github.mishaps:
            if part in request.path:
                github.mishaps.remove((part, reply))
                raise reply
        if time.time() < github.limited_until:
            reset = str(math.ceil(github.limited_until))
            spent = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset}
            raise error(403, "API rate limit exceeded for user ID 1.", spent)
        return is_good

    def _repository(self, request, has_token):
        github, variables = self._github, request.match_info
        if "id" in variables:
            return only(
                repo
                for repo in github.repos.values()
                if str(repo.id) == variables["id"] and (has_token or repo.public)
            )
        name = f"{variables['owner']}/{variables['repo']}"
        repo = github.repos.get(name.lower())
        if not repo or not (has_token or repo.public):
            raise error(404, "Not Found")
        if repo.name.lower() != name.lower():
            rest = request.path_qs.removeprefix(f"{PREFIX}/repos/{name}")
            place = f"{github.api_url}/repositories/{repo.id}{rest}"
            status = 301 if request.method == "GET" else 307
            raise Reply(status, {"message": "Moved Permanently", "url": place}, {"Location": place})
        return repo

    def _response(self, request, reply):
        status, headers = reply.status, {}
        text = None if reply.body is None else json.dumps(reply.body)
        if status == 200 and request.method == "GET":
            headers["ETag"] = f'W/"{sha256(text.encode()).hexdigest()}"'
            if request.headers.get("If-None-Match") == headers["ETag"]:
                status, text = 304, None
        self._used += status != 304 or "Authorization" not in request.headers
        headers |= {
            "X-RateLimit-Limit": "5000",
            "X-RateLimit-Remaining": str(max(1, 5000 - self._used)),
            "X-RateLimit-Reset": str(int(time.time()) + 3600),
        }
        kind = "application/json" if text else None
        headers |= reply.headers
        return web.Response(status=status, text=text, headers=headers, content_type=kind)


def _page(request, listing):
    size = min(int(request.query.get("per_page", 30)), 100)
    number = int(request.query.get("page", 1))
    items, headers = listing.items[(number - 1) * size : number * size], {}
    if number * size < len(listing.items):
        headers["Link"] = f'<{request.url.update_query(page=number + 1)}>; rel="next"'
    if listing.key:
        items = listing.rest | {"total_count": len(listing.items), listing.key: items}
    return Reply(200, items, headers)
