"""A test's own namespace in the cluster that tests/cluster/with-cluster provides."""

import fcntl
import os
import secrets
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from lightkube import Client, KubeConfig
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources import core_v1

IMAGE = os.environ.get("FORKBOT_TEST_IMAGE")
"""The image of this checkout. Without one there is no cluster, and scenarios use one machine."""
ADDRESS = os.environ.get("FORKBOT_TEST_ADDRESS")
"""Where pods reach this machine."""
LOCAL_CLUSTER = os.environ.get("FORKBOT_TEST_CLUSTER")
"""The folder of the cluster, if local-cluster started it."""

_SCRIPT = Path(__file__).with_name("local-cluster")
_SESSION_LABELS = {"app.kubernetes.io/component": "session"}
_PATIENCE = 120


@dataclass(frozen=True)
class Pod:
    name: str
    node: str | None
    phase: str
    labels: dict
    spec: dict


class Cluster:
    """Makes the namespace on entry. On exit it deletes it, and starts each node that it cut off."""

    def __init__(self, *, alone=False):
        self.namespace = f"forkbot-test-{secrets.token_hex(4)}"
        self.kubeconfig = os.environ["KUBECONFIG"]
        self.client = Client(KubeConfig.from_file(self.kubeconfig), self.namespace, trust_env=False)
        self.settings = {
            "image": IMAGE,
            "namespace": self.namespace,
            "address": ADDRESS,
            "port": 0,
            "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        }
        """The keys of `[kubernetes]`. A test may change them before it starts the bot."""
        self._alone = alone
        self._cleanup = ExitStack()

    def __enter__(self):
        with self._cleanup:
            if LOCAL_CLUSTER:
                self._lock_nodes()
            labels = {"pod-security.kubernetes.io/enforce": "privileged"}
            self.client.create(
                core_v1.Namespace(metadata=ObjectMeta(name=self.namespace, labels=labels))
            )
            self._cleanup.callback(self._delete_namespace)
            # A controller adds the account, and no pod is admitted before that.
            wait_until(
                lambda: list(self.client.list(core_v1.ServiceAccount)), "the service account"
            )
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, _, error, __):
        with self._cleanup:
            if error:
                error.add_note(self.describe())

    def table(self):
        return tomlkit.dumps({"kubernetes": self.settings})

    def pods(self, labels=_SESSION_LABELS):
        """Return the session pods, oldest first, without those that are being deleted."""
        found = self.client.list(core_v1.Pod, labels=labels)
        return [
            Pod(
                p.metadata.name,
                p.spec.nodeName,
                p.status.phase,
                p.metadata.labels,
                p.spec.to_dict(),
            )
            for p in sorted(found, key=lambda p: p.metadata.creationTimestamp)
            if not p.metadata.deletionTimestamp
        ]

    def delete_pod(self, name):
        self.client.delete(core_v1.Pod, name, grace_period=0)

    def label_namespace(self, labels):
        self.client.patch(core_v1.Namespace, self.namespace, {"metadata": {"labels": labels}})

    def cut_power(self, node):
        """End all that runs on a node, with no word to its peers or to the API server."""
        assert self._alone, "Ask for the fixture `power`."
        _local_cluster("kill", node)
        self._cleanup.callback(_local_cluster, "boot", node)

    def kubectl(self, *arguments, **options):
        """Run kubectl in the namespace, and return its output."""
        command = ["kubectl", "--namespace", self.namespace, *arguments]
        if LOCAL_CLUSTER:
            return _local_cluster("run", *command, **options)
        return _run(command, **options)

    def describe(self):
        """Return the namespace's events and the ends of its pods' logs, for a failing test."""
        events = sorted(self.client.list(core_v1.Event), key=lambda e: e.metadata.creationTimestamp)
        lines = [f"{each.involvedObject.name}: {each.reason}: {each.message}" for each in events]
        for pod in self.pods(labels=None):
            lines.append(f"log of {pod.name}, {pod.phase} on {pod.node}:")
            with suppress(Exception):  # the pod has not started, or its node is off
                lines += self.client.log(pod.name, tail_lines=40, newlines=False)
        return "\n".join(lines)

    def _lock_nodes(self):
        """Share the nodes with other tests, or wait to have them alone."""
        nodes = self._cleanup.enter_context(Path(LOCAL_CLUSTER, "nodes.lock").open("w"))  # noqa: SIM115
        # Without the queue, a stream of sharing tests would keep a lone one waiting to the end.
        with Path(LOCAL_CLUSTER, "queue.lock").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(nodes, fcntl.LOCK_EX if self._alone else fcntl.LOCK_SH)

    def _delete_namespace(self):
        # The namespace's controller would leave the pods running for some seconds.
        self.client.deletecollection(core_v1.Pod, grace_period=0)
        self.client.delete(core_v1.Namespace, self.namespace)


def wait_until(probe, awaited):
    deadline = time.monotonic() + _PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"Gave up waiting for {awaited}."
        time.sleep(0.05)
    return found


def _local_cluster(command, *arguments, **options):
    return _run([_SCRIPT, command, LOCAL_CLUSTER, *arguments], **options)


def _run(command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout
