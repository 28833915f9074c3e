"""What every request to GitLab goes through: token, scope, moved projects, parameters and pages."""

import json
from typing import NamedTuple

from aiohttp import web

from .routes import ROUTES, Call, Page, Refusal

PREFIX = "/api/v4"
_PAGING = {"page", "per_page"}


class Exchange(NamedTuple):
    method: str
    route: str
    status: int
    body: object


def application(gitlab):
    app = web.Application()
    for method, path in ROUTES:
        app.router.add_route(method, PREFIX + path, _handler(gitlab, path))
    app.router.add_route("*", "/{rest:.*}", _handler(gitlab, None))
    return app


def _handler(gitlab, path):
    async def handle(request):
        params = await request.json() if request.can_read_body else dict(request.query)
        try:
            status, body, headers = _answer(gitlab, request, path, params)
        except Refusal as refusal:
            status, body, headers = refusal.status, refusal.body, refusal.headers
        except Exception as bug:
            gitlab.faults.append(f"{request.method} {request.path_qs}: {bug!r}")
            raise
        gitlab.exchanges.append(Exchange(request.method, path, status, body))
        if body is None or isinstance(body, bytes):
            return web.Response(status=status, body=body, content_type="text/plain")
        return web.json_response(text=json.dumps(body), status=status, headers=headers)

    return handle


def _answer(gitlab, request, path, params):
    if path is None:
        gitlab.faults.append(f"{request.method} {request.path_qs}: no such endpoint here")
        raise Refusal(404, "404 Not Found", key="error")
    route = ROUTES[request.method, path]
    # GitLab would ignore it, which is how a misspelt filter goes unnoticed.
    if unknown := params.keys() - route.requires - route.optional - _PAGING:
        gitlab.faults.append(f"{request.method} {request.path}: unknown parameters {unknown}")
    user = _authenticate(gitlab, request, route)
    for mishap in gitlab.mishaps:
        if mishap.method in (None, request.method) and request.path.endswith(mishap.at):
            gitlab.mishaps.remove(mishap)
            mishap.happen()
            break
    if missing := sorted(route.requires - params.keys()):
        raise Refusal(400, ", ".join(f"{name} is missing" for name in missing), key="error")
    variables = dict(request.match_info) | ({"kind": route.kind} if route.kind else {})
    project = _project(gitlab, request, user) if "project" in variables else None
    match route.handler(Call(gitlab, user, project, variables, params)):
        case Page() as items:
            return _page(request, items)
        case (int() as status, body):
            return status, body, {}
        case body:
            return 201 if request.method == "POST" else 200, body, {}


def _authenticate(gitlab, request, route):
    headers = request.headers
    token = headers.get("Private-Token") or headers.get("Authorization", "").removeprefix("Bearer ")
    if not token and route.is_open:
        return None
    if token != gitlab.token:
        raise Refusal(401, "401 Unauthorized")
    if token != gitlab.server.token:
        expired = "Token is expired. You can either do re-authorization or token refresh."
        raise _oauth_refusal(401, "invalid_token", expired)
    if request.method != "GET" and gitlab.scope != "api":
        higher = "The request requires higher privileges than provided by the access token."
        raise _oauth_refusal(403, "insufficient_scope", higher)
    return gitlab.login


def _oauth_refusal(status, error, description):
    refusal = Refusal(status, error, key="error")
    refusal.body["error_description"] = description
    return refusal


def _project(gitlab, request, user):
    wanted = request.match_info["project"].lower()
    for project in gitlab.projects:
        if not (project.is_public or user in project.members):
            continue
        if wanted in (str(project.id), project.path.lower()):
            if project.is_archived and request.method != "GET":
                raise Refusal(403, "403 Forbidden")
            return project
        if wanted in project.old_paths:
            if request.method != "GET":
                raise Refusal(405, "Non GET methods are not allowed for moved projects")
            below = request.raw_path.removeprefix(f"{PREFIX}/projects/").partition("/")[1:]
            place = f"{gitlab.api_url}/projects/{project.id}{''.join(below)}"
            said = f"This resource has been moved permanently to {place}"
            raise Refusal(301, said, {"Location": place})
    raise Refusal(404, "404 Project Not Found")


def _page(request, items):
    size = min(int(request.query.get("per_page", 20)), 100)
    number = int(request.query.get("page", 1))
    links = {"first": 1} | ({"next": number + 1} if number * size < len(items) else {})
    link = (f'<{request.url.update_query(page=n)}>; rel="{rel}"' for rel, n in links.items())
    headers = {"Link": ", ".join(link), "X-Next-Page": str(links.get("next", ""))}
    return 200, items[(number - 1) * size : number * size], headers
