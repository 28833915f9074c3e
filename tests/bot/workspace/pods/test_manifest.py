"""A pod's manifest, its settings, and statuses in the forms that Kubernetes 1.34 gives."""

import pytest
from pydantic import ValidationError

from bot.workspace.pods.manifest import in_brackets, pod_manifest, trouble_of, unheard_node
from bot.workspace.pods.protocol import Invitation
from bot.workspace.settings import KubernetesSettings, PodResources

IMAGE = "example.com/forkbot:1"
INVITATION = Invitation(address="192.0.2.1", port=7420, certificate="", token="token")
SCHEDULED = {"type": "PodScheduled", "status": "True"}
KILLED = {"terminated": {"exitCode": 137, "reason": "Error"}}
NO_CPU = "0/2 nodes are available: 2 Insufficient cpu"
FULL = "Pod ephemeral local storage usage exceeds the total limit of containers 2Mi"
REJECTED = "Pod was rejected: Node didn't have enough resource: cpu, requested: 500000"
BACK_OFF = f'Back-off pulling image "{IMAGE}"'


def manifest(avoid=(), **settings):
    settings = KubernetesSettings(**{"image": IMAGE} | settings)
    return pod_manifest("forkbot-1", "bot", settings, INVITATION, avoid)


def status(phase, state=None, conditions=(SCHEDULED,), **fields):
    containers = {"containerStatuses": [{"name": "session", "state": state}]} if state else {}
    return {"phase": phase, "conditions": [*conditions], **containers, **fields}


def waiting(reason, message):
    return status("Pending", {"waiting": {"reason": reason, "message": message}})


def ended(code, reason, message):
    state = {"terminated": {"exitCode": code, "reason": reason, "message": message}}
    return status("Failed", state)


def condition(kind, state, reason, message):
    return {"type": kind, "status": state, "reason": reason, "message": message}


UNSCHEDULABLE = condition("PodScheduled", "False", "Unschedulable", f"{NO_CPU}.")
DRAINED = condition("DisruptionTarget", "True", "EvictionByEvictionAPI", "Eviction API: evicting")
CANNOT_PULL = f"cannot pull its image `{IMAGE}`"
TROUBLES = [
    (status("Pending", None, [UNSCHEDULABLE]), f"cannot be scheduled ({NO_CPU})", "wait"),
    (waiting("ErrImagePull", "pull QPS exceeded"), f"{CANNOT_PULL} (pull QPS exceeded)", "wait"),
    (waiting("ImagePullBackOff", BACK_OFF), f"{CANNOT_PULL} ({BACK_OFF})", "none"),
    (waiting("InvalidImageName", "Failed to apply"), f"{CANNOT_PULL} (Failed to apply)", "none"),
    (waiting("ErrImageNeverPull", "Not present"), f"{CANNOT_PULL} (Not present)", "none"),
    (
        waiting("CreateContainerConfigError", "container's runAsUser breaks non-root policy"),
        "cannot start its container (container's runAsUser breaks non-root policy)",
        "none",
    ),
    (
        ended(127, "Error", "/bin/sh: 1: forkbot-pod: not found\n"),
        "ended with exit code 127 (/bin/sh: 1: forkbot-pod: not found)",
        "none",
    ),
    (ended(137, "OOMKilled", "Killed\n"), "ran out of memory at its limit of 4Gi", "none"),
    (
        status("Failed", KILLED, reason="Evicted", message=f"{FULL}. "),
        f"was evicted ({FULL})",
        "replace",
    ),
    (
        {"phase": "Failed", "reason": "OutOfcpu", "message": REJECTED},
        f"was refused by its node ({REJECTED})",
        "replace",
    ),
    ({"phase": "Failed", "reason": "AppArmor"}, "was refused by its node (AppArmor)", "none"),
    (
        ended(1, "Error", "x" * 900 + " cause"),
        f"ended with exit code 1 ({'x' * 594} cause)",
        "none",
    ),
    (
        status("Failed", KILLED, [DRAINED, SCHEDULED]),
        "was evicted (Eviction API: evicting)",
        "replace",
    ),
]


@pytest.mark.parametrize(("given", "text", "remedy"), TROUBLES, ids=[t[1][:30] for t in TROUBLES])
def test_a_status_is_told_with_its_cause(given, text, remedy):
    trouble = trouble_of(manifest() | {"status": given})
    assert (trouble.text, trouble.remedy) == (text, remedy)


def test_a_pod_that_is_starting_or_running_has_no_trouble():
    for given in (
        {"phase": "Pending"},
        status("Pending", {"waiting": {"reason": "ContainerCreating"}}),
        status("Running", {"running": {}}, [DRAINED | {"status": "False"}, SCHEDULED]),
    ):
        assert trouble_of(manifest() | {"status": given}) is None


def test_a_pod_that_is_gone_or_going_is_replaced():
    going = manifest() | {"status": status("Failed", KILLED)}
    going["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    for trouble in map(trouble_of, [None, going]):
        assert (trouble.text, trouble.remedy) == ("was deleted", "replace")


def test_a_node_is_unheard_from_the_binding_until_it_reports():
    pod = manifest() | {"status": {"phase": "Pending"}}
    assert unheard_node(pod) is None
    pod["spec"]["nodeName"] = "node-1"
    assert unheard_node(pod) == "node-1"
    pod["status"]["startTime"] = "2020-01-01T00:00:00Z"
    assert unheard_node(pod) is None


def test_a_message_of_kubernetes_is_one_short_line_without_code():
    assert in_brackets(" one\n`two`. ") == " (one 'two')"
    assert len(in_brackets("x" * 5000)) < 700 and in_brackets("") == ""


def test_a_pod_has_limits_and_no_rights_in_the_cluster():
    spec = manifest()["spec"]
    [container] = spec["containers"]
    assert (spec["automountServiceAccountToken"], spec["hostUsers"]) == (False, False)
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert container["resources"]["limits"].keys() == {"cpu", "memory", "ephemeral-storage"}
    assert spec["restartPolicy"] == "Never"


def test_avoiding_a_node_keeps_the_operators_affinity_and_changes_no_setting():
    key = "preferredDuringSchedulingIgnoredDuringExecution"
    own = {"nodeAffinity": {key: [{"weight": 1}], "other": 1}, "podAffinity": {}}
    affinity = manifest(["dead"], pod_spec={"affinity": own})["spec"]["affinity"]
    kept, added = affinity["nodeAffinity"].pop(key)
    assert own["nodeAffinity"].pop(key) == [kept] and affinity == own
    assert added["preference"]["matchFields"] == [
        {"key": "metadata.name", "operator": "NotIn", "values": ["dead"]}
    ]


def test_a_repository_replaces_only_what_it_names():
    table = KubernetesSettings(image=IMAGE, resources={"limits": {"cpu": 2}})
    assert table.resources.limits == {"cpu": "2"}
    assert table.for_repo("example.com/other", None).resources == table.resources
    own = table.for_repo(None, PodResources(requests={"cpu": "1"}))
    assert (own.image, own.resources.limits) == (IMAGE, {})


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"image": "two words"}, "image"),
        ({"warm_pod": 1}, "the nearest valid one is `warm_pods`"),
        ({"resources": {"limit": {}}}, "the nearest valid one is `limits`"),
        ({"port": 65535}, "port"),
        ({"start_seconds": 0}, "start_seconds"),
        ({"pod_spec": {"containers": []}}, "forkbot sets `containers` itself"),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings, error):
    with pytest.raises(ValidationError, match=error):
        manifest(**settings)
