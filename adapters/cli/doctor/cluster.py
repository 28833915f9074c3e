"""Checks `[kubernetes]`: it starts a pod of each kind, tries a sandbox there, and deletes the pod.

It works beside `serve`. It listens on the next port, and its scratch data folder gives it a bot id
of its own, so neither takes the other's pods for orphans.
"""

import os
import shlex
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

import anyio

from adapters.cli.doctor.checks import (
    RunCommand,
    describe_mcp_tools,
    run_toolchain,
    trial_workspace,
)
from adapters.cli.doctor.mirrors import try_mirrors_through
from adapters.cli.settings import Config
from adapters.cli.wiring import open_mcp_servers, open_pods
from adapters.findings import Finding, Findings
from bot.problem import Problem
from bot.render.phrases import duration
from bot.workspace.api import Printed, Workspace
from bot.workspace.diagnostics import ClusterTrial, TrialPod, cluster_trial
from bot.workspace.local import LocalWorkspaces
from bot.workspace.settings import KubernetesSettings

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 2
"""How long a pod may be held up without remark. The last one's room is not free at once."""
_HELD_UP_SECONDS = 30
"""How long to wait for room in the cluster."""
_SLOW_START_SECONDS = 20
_COMMAND_SECONDS = 30

_REBUILD = "Build the image from deploy/Dockerfile, at the version that the bot runs."
_REMEDIES = {
    "violates PodSecurity": (
        "bubblewrap needs more than `baseline` allows. Give forkbot a namespace of its own, with "
        "the label `pod-security.kubernetes.io/enforce=privileged`."
    ),
    'resource "pods"': (
        "Its account needs create, get, list and delete on pods in that namespace, as in "
        "deploy/kubernetes/access.yaml."
    ),
    "failed quota": "Give `resources` each request and limit that the quota counts.",
    "exceeded quota": "Raise the namespace's ResourceQuota, or lower `resources`.",
    '(namespaces "': "Create it, or mend `namespace` in [kubernetes].",
    "Kubernetes does not answer": "Check the server in KUBECONFIG, and the network to it.",
    "(Unauthorized)": "Renew the credentials in KUBECONFIG.",
    "cannot be created": "Check `resources`, `pod_spec` and `security_context`.",
    "cannot be scheduled": (
        "Lower the requests in `resources`, check what `pod_spec` selects, or add a node."
    ),
    "cannot pull its image": (
        "Check the name in `image`, and that it is pushed. A private registry needs "
        "`imagePullSecrets` in `kubernetes.pod_spec`."
    ),
    "cannot listen": "`doctor` takes the port after `port`, so only one can run at a time.",
    "cannot reach forkbot": "They must let pods through to `port`, and to the next for `doctor`.",
    "The toolchain": "With [kubernetes], `toolchains` are folders of each repository's image.",
    "is not on its PATH": f"It is the image that lacks it. {_REBUILD}",
    "is too old": f"That one is in the image. {_REBUILD}",
    "The sandbox cannot start": (
        "A pod needs `hostUsers: false`, `procMount: Unmasked` and no seccomp or AppArmor profile. "
        "Check `security_context` and `pod_spec`, and that the node allows user namespaces."
    ),
    "ended with exit code": _REBUILD,
    "ran out of memory": "Raise the limit in `resources`.",
}
"""By words of the cause. The first that matches counts, and other causes have their own remedy."""


def with_remedy(cause: str) -> str:
    """Return a sentence about a pod or the cluster, and what the operator can do about it."""
    remedy = next((remedy for words, remedy in _REMEDIES.items() if words in cause), "")
    return f"{cause} {remedy}".rstrip()


async def check_cluster(config: Config, show_status: Callable[[str], None]) -> Findings:
    """Try one pod for each distinct image and resources among the repositories."""
    async with trial_workspace(config).service() as local, open_trial(config, local) as trial:
        yield Finding("ok", "forkbot may get, list and delete pods.")
        for repos in _repos_by_pod(config):
            try:
                async with aclosing(_check_pod(config, trial, repos, show_status)) as findings:
                    async for finding in findings:
                        yield finding
            except Problem as problem:
                yield Finding("failure", str(problem))


@asynccontextmanager
async def open_trial(config: Config, local: LocalWorkspaces) -> AsyncIterator[ClusterTrial]:
    """Yield a starter of pods that leaves `serve` alone. `local` has a scratch data folder."""
    table = config.settings.kubernetes
    assert table
    table = table.model_copy(update={"port": table.port and table.port + 1, "warm_pods": 0})
    async with AsyncExitStack() as stack:
        try:
            opening = cluster_trial(local, open_pods(config, table, local), table.namespace)
            trial = await stack.enter_async_context(opening)
        except Problem as problem:
            raise Problem(with_remedy(str(problem))) from None
        yield trial


async def wait_for_pod(
    config: Config, repos: Sequence[str], pod: TrialPod, show_status: Callable[[str], None]
) -> Findings:
    """Wait for a pod's start, and say what holds it up. Raise a `Problem` if it does not start."""
    settings = _settings_of(config, repos)
    subject = f"The pod for {', '.join(repos)}" if repos else "The pod"
    began = unhindered = anyio.current_time()
    has_remarked = False
    while not await pod.is_ready_within(_POLL_SECONDS):
        now, remark = anyio.current_time(), None
        if pod.end:
            raise Problem(with_remedy(f"{subject} {pod.end}."))
        if not pod.delay:
            unhindered = now
            if now - began > _SLOW_START_SECONDS:
                remark = (
                    f"{subject} is slow to start. It may be pulling its image, or trying to reach "
                    f"forkbot. This waits up to {settings.start_seconds:g} s."
                )
        elif now - unhindered > _HELD_UP_SECONDS:
            again = "If an autoscaler is adding a node, run this again once that is up."
            raise Problem(f"{with_remedy(f'{subject} still {pod.delay}.')} {again}")
        elif now - unhindered > _GRACE_SECONDS:
            seconds = min(_HELD_UP_SECONDS, settings.start_seconds)
            remark = f"{with_remedy(f'{subject} {pod.delay}.')} This waits up to {seconds:g} s."
        if remark and not has_remarked:
            has_remarked = True
            yield Finding("warning", remark)
        show_status(f"waiting for a pod of {settings.image}")
    took = duration(anyio.current_time() - began)
    yield Finding("ok", f"{subject} started from {settings.image} in {took}, and runs a sandbox.")


def _settings_of(config: Config, repos: Sequence[str]) -> KubernetesSettings:
    """Return the settings of the pod that some repositories have in common."""
    table = config.settings.kubernetes
    assert table
    repo = config.repos[repos[0]] if repos else None
    return table.for_repo(repo.image, repo.resources) if repo else table


def _repos_by_pod(config: Config) -> list[list[str]]:
    """Group the repositories whose pods are alike. With none, there is one empty group."""
    groups: list[list[str]] = []
    for name in config.repos:
        settings = _settings_of(config, [name])
        if group := next((each for each in groups if _settings_of(config, each) == settings), None):
            group.append(name)
        else:
            groups.append([name])
    return groups or [[]]


async def _check_pod(
    config: Config, trial: ClusterTrial, repos: Sequence[str], show_status: Callable[[str], None]
) -> Findings:
    """Start the repositories' pod, and try in it all that the settings give every sandbox."""
    repo, sandbox = repos[0] if repos else "", config.settings.sandbox
    async with trial.pod(repo) as pod:
        async for finding in wait_for_pod(config, repos, pod, show_status):
            yield finding
        yield Finding("ok", f"It has {', '.join(pod.programs)}.")
        async with trial.empty_workspace(repo) as workspace:
            run = partial(_run, workspace)
            for folder in sandbox.toolchains:
                yield await _check_toolchain(run, folder)
            async for finding in try_mirrors_through(run, sandbox.mirrors):
                yield finding
            for name, server in config.settings.mcp.items():
                is_used = not server.repos or {*server.repos} & {*repos}
                if is_used and server.runs_in_workspace:
                    for finding in await _check_mcp_server(config, trial, workspace, name):
                        yield finding


async def _run(workspace: Workspace, command: str, seconds: float) -> Printed:
    return [printed async for printed in workspace.run(command, seconds)][-1]


async def _check_toolchain(run: RunCommand, folder: Path) -> Finding:
    if folder.parts[0].startswith("~"):  # only the sandbox's PATH tells the image's home folder
        path = (await run('echo -n "$PATH"', _COMMAND_SECONDS)).body.decode(errors="replace")
        homes = (Path(entry).parent for entry in reversed(path.split(":")))
        tail = folder.parts[1:]
        folder = next((each for each in homes if each.parts[-len(tail) :] == tail), folder)
    listing = await run(f"ls -1 {shlex.quote(f'{folder}/bin/')}", _COMMAND_SECONDS)
    programs = listing.body.decode(errors="replace").split() if listing.code == 0 else None
    return await run_toolchain(run, Path(os.path.normpath(folder)), programs)


async def _check_mcp_server(
    config: Config, trial: ClusterTrial, workspace: Workspace, name: str
) -> list[Finding]:
    async with open_mcp_servers(config, trial.service) as servers:
        assert servers
        try:
            listing = await servers.list_tools(name, workspace)
        except Problem as problem:
            text = (
                f"MCP server {name}: {problem}\nIt was tried with no repository's files or "
                "`allow_hosts`. To be sure of it in every thread, install it in the image."
            )
            return [Finding("failure", text)]
    findings = describe_mcp_tools(config.settings.mcp[name], listing)
    return [Finding(each.level, f"MCP server {name}: {each.text}") for each in findings]
