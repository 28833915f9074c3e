"""Where GitHub keeps logs: another host, which takes a signed address and no token."""

from aiohttp import web

_BEFORE = ["##[group]Run make test", "\x1b[36;1mmake test\x1b[0m", "##[endgroup]"]
_FAILURE = "##[error]Process completed with exit code 1."
_CANCELLED = "##[error]The operation was canceled."  # whatever the cause
_AFTER = ["Post job cleanup.", "[command]/usr/bin/git version", "Cleaning up orphan processes"]


def storage(github):
    async def download(request):
        if "Authorization" in request.headers:
            github.refused.append("a token was sent to the log storage")
            raise web.HTTPUnauthorized
        if request.query.get("sig") != "signed":
            raise web.HTTPForbidden
        for job in github.checks:
            if str(job.id) == request.match_info["job"]:
                return web.Response(text=_as_the_runner_writes(job))
        raise web.HTTPNotFound

    app = web.Application()
    app.router.add_get("/{job}", download)
    return app


def _as_the_runner_writes(job):
    failure = {"success": [], "cancelled": [_CANCELLED]}.get(job.conclusion, [_FAILURE])
    lines = [*_BEFORE, *job.log.splitlines(), *failure, *_AFTER]
    return "\ufeff" + "".join(f"{job.time[:19]}.1234567Z {line}\n" for line in lines)
