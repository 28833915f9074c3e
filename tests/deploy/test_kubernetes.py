"""deploy/kubernetes against the product's own labels and defaults. No cluster is needed."""

from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from lightkube.utils.quantity import parse_quantity

from adapters.cli.settings import parse_settings
from bot.workspace.pods.manifest import pod_manifest
from bot.workspace.pods.protocol import Invitation

FOLDER = Path(__file__).parents[2] / "deploy/kubernetes"
KUSTOMIZATION = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())
OBJECTS = [
    each
    for name in KUSTOMIZATION["resources"]
    for each in yaml.safe_load_all((FOLDER / name).read_text())
]
SETTINGS = parse_settings((FOLDER / "forkbot.toml").read_text())
PORT, MONITOR_PORT = SETTINGS.kubernetes.port, SETTINGS.monitor.port


def of_kind(kind):
    return [each for each in OBJECTS if each["kind"] == kind]


[BOT_POD] = (each["spec"]["template"] for each in of_kind("StatefulSet"))
[BOT_CONTAINER] = BOT_POD["spec"]["containers"]
SESSION_POD = pod_manifest("forkbot-1", "id", SETTINGS.kubernetes, Invitation.model_construct())


class Peer(NamedTuple):
    labels: dict | None
    """None stands for an address outside the cluster."""
    is_in_namespace: bool = True


BOT, SESSION = Peer(BOT_POD["metadata"]["labels"]), Peer(SESSION_POD["metadata"]["labels"])
STRANGERS = [
    Peer({"app": "other"}),
    Peer({"k8s-app": "kube-dns"}, is_in_namespace=False),
    Peer(BOT.labels, is_in_namespace=False),
    Peer(SESSION.labels, is_in_namespace=False),
    Peer(None, is_in_namespace=False),
]
PORTS = [22, 53, 80, 443, PORT - 1, PORT, PORT + 1, PORT + 2, MONITOR_PORT]


def selects(selector, peer):
    assert selector.keys() <= {"matchLabels"}, "This test knows no other selector."
    return (
        peer.labels is not None and selector.get("matchLabels", {}).items() <= peer.labels.items()
    )


def names(entry, peer):
    """Return whether an entry of a rule's `to` or `from` covers a peer."""
    assert entry.keys() <= {"podSelector", "namespaceSelector"}, "This test knows no `ipBlock`."
    assert not entry.get("namespaceSelector"), "This test knows no labels of namespaces."
    in_reach = peer.is_in_namespace or "namespaceSelector" in entry
    return in_reach and selects(entry.get("podSelector", {}), peer)


def lets_through(pod, direction, peer, port, protocol):
    """Decide for one end of a connection, as the documentation of NetworkPolicy lays down."""
    policies = [
        policy["spec"]
        for policy in of_kind("NetworkPolicy")
        if pod.is_in_namespace
        and selects(policy["spec"]["podSelector"], pod)
        and direction in policy["spec"]["policyTypes"]
    ]

    def allows(rule):
        entries, ports = rule.get("to" if direction == "Egress" else "from"), rule.get("ports")
        return (not entries or any(names(entry, peer) for entry in entries)) and (
            not ports or any(covers(each) for each in ports)
        )

    def covers(ports):
        first = ports["port"]
        return ports.get("protocol", "TCP") == protocol and first <= port <= ports.get(
            "endPort", first
        )

    rules = (rule for policy in policies for rule in policy.get(direction.lower(), ()))
    return not policies or any(map(allows, rules))


def open_ports(source, target, protocol="TCP"):
    return [
        port
        for port in PORTS
        if lets_through(source, "Egress", target, port, protocol)
        and lets_through(target, "Ingress", source, port, protocol)
    ]


def test_a_session_pod_reaches_only_the_ports_of_serve_and_doctor():
    assert open_ports(SESSION, BOT) == [PORT, PORT + 1]
    assert open_ports(SESSION, BOT, "UDP") == []
    for peer in [SESSION, *STRANGERS]:
        assert open_ports(SESSION, peer) == open_ports(SESSION, peer, "UDP") == [], peer


def test_a_session_pod_accepts_nothing():
    for peer in [BOT, *STRANGERS]:
        assert open_ports(peer, SESSION) == open_ports(peer, SESSION, "UDP") == [], peer


def test_the_bot_reaches_anything_and_shows_other_pods_only_its_metrics():
    for peer in STRANGERS:
        assert open_ports(BOT, peer) == PORTS
        assert open_ports(peer, BOT) == ([MONITOR_PORT] if peer.labels else []), peer


def test_the_settings_name_the_bots_image_and_the_port_of_its_probes():
    [image] = KUSTOMIZATION["images"]
    assert BOT_CONTAINER["image"] == image["name"]
    assert SETTINGS.kubernetes.image == f"{image['newName']}:{image['newTag']}"
    ports = {each["name"]: each["containerPort"] for each in BOT_CONTAINER["ports"]}
    assert ports == {"sessions": PORT, "doctor": PORT + 1, "monitor": MONITOR_PORT}
    assert f":{MONITOR_PORT}/healthz" in BOT_CONTAINER["livenessProbe"]["exec"]["command"][-1]


def test_the_bots_pod_is_confined_at_least_as_a_sessions_is():
    [session] = SESSION_POD["spec"]["containers"]
    assert session["securityContext"].items() <= BOT_CONTAINER["securityContext"].items()
    assert BOT_POD["spec"]["hostUsers"] is SESSION_POD["spec"]["hostUsers"] is False


@pytest.mark.parametrize("resource", ["cpu", "memory", "ephemeral-storage"])
def test_the_quota_has_room_for_its_number_of_pods(resource):
    [hard] = (quota["spec"]["hard"] for quota in of_kind("ResourceQuota"))
    sessions = int(hard["pods"]) - 1
    [session] = SESSION_POD["spec"]["containers"]
    bot, each = (
        parse_quantity(c["resources"]["requests"][resource]) for c in (BOT_CONTAINER, session)
    )
    assert bot + sessions * each <= parse_quantity(hard[f"requests.{resource}"])
    assert sessions > SETTINGS.limits.runs_at_once
