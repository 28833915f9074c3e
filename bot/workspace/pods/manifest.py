"""Describes a session's pod to Kubernetes, and reads from a pod's status what is wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lightkube.utils.quantity import parse_quantity

from bot.workspace.pods.protocol import DATA_DIR, INVITATION_VARIABLE, Invitation
from bot.workspace.settings import KubernetesSettings, PodResources

Json = dict[str, Any]

BOT_LABEL = "forkbot/bot"
"""Has the id of the data folder whose bot made the pod."""
LABELS = {"app.kubernetes.io/name": "forkbot", "app.kubernetes.io/component": "session"}
DEFAULT_RESOURCES = PodResources(
    requests={"cpu": "250m", "memory": "1Gi", "ephemeral-storage": "4Gi"},
    limits={"cpu": "2", "memory": "4Gi", "ephemeral-storage": "40Gi"},
)

_SECURITY_CONTEXT = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "runAsGroup": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    # bubblewrap makes namespaces and mounts a /proc of its own. The usual settings refuse both.
    "procMount": "Unmasked",
    "seccompProfile": {"type": "Unconfined"},
    "appArmorProfile": {"type": "Unconfined"},
}
_CANNOT_PULL = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
_CANNOT_START = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
_MAX_DETAIL = 600


def pod_manifest(
    name: str,
    bot_id: str,
    settings: KubernetesSettings,
    invitation: Invitation,
    avoid: Sequence[str] = (),
) -> Json:
    """Return a pod, which goes to one of the nodes in `avoid` only if no other has room."""
    context = settings.security_context
    container = {
        "name": "session",
        "image": settings.image,
        # As process 1, the shell reaps what killed sandboxes leave.
        "command": ["/bin/sh", "-c", "forkbot-pod; exit"],
        "env": [
            {"name": INVITATION_VARIABLE, "value": invitation.model_dump_json()},
            {"name": "LANG", "value": "C.UTF-8"},
        ],
        "resources": (settings.resources or DEFAULT_RESOURCES).model_dump(),
        "securityContext": _SECURITY_CONTEXT if context is None else context,
        "volumeMounts": [{"name": "cache", "mountPath": DATA_DIR}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "hostUsers": False,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        **settings.pod_spec,
        "restartPolicy": "Never",
        "containers": [container],
        "volumes": [{"name": "cache", "emptyDir": {}}],
    }
    if avoid:
        spec["affinity"] = _avoiding(avoid, settings.pod_spec.get("affinity", {}))
    metadata = {"name": name, "labels": {**LABELS, BOT_LABEL: bot_id}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def disk_limit(settings: KubernetesSettings) -> int | None:
    """Return how many bytes a pod may write, if there is a limit. Kubernetes has accepted that."""
    limits = (settings.resources or DEFAULT_RESOURCES).limits
    quantity = parse_quantity(limits.get("ephemeral-storage"))
    return int(quantity) if quantity else None


def _avoiding(nodes: Sequence[str], affinity: Json) -> Json:
    key, own = "preferredDuringSchedulingIgnoredDuringExecution", affinity.get("nodeAffinity", {})
    others = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    terms = [*own.get(key, ()), {"weight": 100, "preference": {"matchFields": others}}]
    return affinity | {"nodeAffinity": own | {key: terms}}


@dataclass(frozen=True)
class PodTrouble:
    text: str
    """It continues "The pod"."""
    remedy: Literal["wait", "replace", "none"] = "none"
    """What helps a pod that has yet to start."""


def trouble_of(pod: Json | None) -> PodTrouble | None:
    """Return what has ended a pod or keeps it from running. None stands for one that is gone."""
    if pod is None:
        return PodTrouble("was deleted", "replace")
    status = pod.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    if (disruption := conditions.get("DisruptionTarget", {})).get("status") == "True":
        return PodTrouble(f"was evicted{_detail(disruption)}", "replace")
    if "deletionTimestamp" in pod["metadata"]:
        return PodTrouble("was deleted", "replace")
    if status.get("phase") == "Failed" and (reason := status.get("reason")):
        verb = "evicted" if reason == "Evicted" else "refused by its node"
        lacks_room = reason.startswith(("Evicted", "OutOf"))  # the scheduler learns of that late
        return PodTrouble(f"was {verb}{_detail(status)}", "replace" if lacks_room else "none")
    if (scheduled := conditions.get("PodScheduled", {})).get("status") == "False":
        return PodTrouble(f"cannot be scheduled{_detail(scheduled)}", "wait")
    for container in status.get("containerStatuses", ()):
        return _trouble_of_container(container["state"], pod["spec"]["containers"][0])
    return None


def unheard_node(pod: Json) -> str | None:
    """Return the node that a pod is assigned to, if that has not yet reported on the pod."""
    node: str | None = pod["spec"].get("nodeName")
    return None if "startTime" in pod.get("status", {}) else node


def _trouble_of_container(state: Json, container: Json) -> PodTrouble | None:
    if ended := state.get("terminated"):
        if ended.get("reason") == "OOMKilled":
            limit = container.get("resources", {}).get("limits", {}).get("memory")
            return PodTrouble("ran out of memory" + (f" at its limit of {limit}" if limit else ""))
        last_words = (ended.get("message") or ended.get("reason") or "")[-_MAX_DETAIL:]
        return PodTrouble(f"ended with exit code {ended['exitCode']}{in_brackets(last_words)}")
    waiting = state.get("waiting", {})
    if waiting.get("reason") in _CANNOT_PULL:
        is_throttled = "QPS exceeded" in waiting.get("message", "")  # many pods started at once
        text = f"cannot pull its image `{container['image']}`{_detail(waiting)}"
        return PodTrouble(text, "wait" if is_throttled else "none")
    if waiting.get("reason") in _CANNOT_START:
        return PodTrouble(f"cannot start its container{_detail(waiting)}")
    return None


def _detail(part: Json) -> str:
    return in_brackets(part.get("message") or part.get("reason") or "")


def in_brackets(message: str) -> str:
    """Return one of Kubernetes' messages as the end of a sentence."""
    text = " ".join(message.replace("`", "'").split())[:_MAX_DETAIL].rstrip(".")
    return f" ({text})" if text else ""
