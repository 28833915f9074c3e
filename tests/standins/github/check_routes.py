"""The endpoints for checks, commit statuses and Actions."""

from . import check_shapes
from .replies import Listing, Reply, error
from .routes import route


@route("/commits/{ref}/check-runs", "checks=read")
def check_runs(call):
    latest = {c.name: c for c in call.github.checks if c.commit == call.variables["ref"]}
    return Listing([check_shapes.check_run(check) for check in latest.values()], "check_runs")


@route("/check-runs/{check_run_id}", "checks=read")
def check_run(call):
    return check_shapes.check_run(call.find(call.github.checks, "check_run_id"))


@route("/check-runs/{check_run_id}/annotations", "checks=read")
def annotations(call):
    check = call.find(call.github.checks, "check_run_id")
    notes = [("warning", "An action is deprecated."), *(("failure", e) for e in check.errors)]
    return Listing([check_shapes.annotation(check, *note) for note in notes])


@route("/commits/{ref}/status", "statuses=read")
def combined_status(call):
    commit = call.variables["ref"]
    latest = {s.context: s for s in call.github.statuses if s.commit == commit}.values()
    rest = check_shapes.combined_status(call.repo, commit, latest)
    return Listing([check_shapes.status(status) for status in latest], "statuses", rest)


@route("/actions/runs", "actions=read")
def runs(call):
    found = [run for run in call.github.runs if call.query.get("head_sha") in (None, run.commit)]
    return Listing([check_shapes.run(run, run.attempt) for run in found[::-1]], "workflow_runs")


@route("/actions/runs/{run_id}", "actions=read")
@route("/actions/runs/{run_id}/attempts/{attempt_number}", "actions=read")
def run(call):
    return check_shapes.run(*call.attempt)


@route("/actions/runs/{run_id}/jobs", "actions=read")
@route("/actions/runs/{run_id}/attempts/{attempt_number}/jobs", "actions=read")
def jobs(call):
    run, attempt = call.attempt
    return Listing([check_shapes.job(job) for job in run.jobs_of(attempt)], "jobs")


@route("/actions/runs/{run_id}/pending_deployments", "actions=read")
def pending_deployments(call):
    run, attempt = call.attempt
    waiting = (job for job in run.jobs_of(attempt) if job.status == "waiting")
    return [check_shapes.pending_deployment(job) for job in waiting]


@route("/actions/jobs/{job_id}", "actions=read")
def job(call):
    return check_shapes.job(call.job)


@route("/actions/jobs/{job_id}/logs", "actions=read")
def job_log(call):
    if call.job.log is None:
        raise error(410, "Gone")
    return Reply(302, None, {"Location": f"{call.github.storage_url}/{call.job.id}?sig=signed"})
