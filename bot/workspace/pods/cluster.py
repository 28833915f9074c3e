"""The Kubernetes API, as far as the bot needs it: it creates, reads, lists and deletes pods."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Protocol

import httpx2
from lightkube import ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.generic_resource import create_namespaced_resource

from bot.problem import Problem
from bot.workspace.pods.manifest import BOT_LABEL, Json, in_brackets

# A typed pod would drop the fields of `pod_spec` that are newer than the library.
_Pod = create_namespaced_resource("", "v1", "Pod", "pods")


class ClusterRefused(Problem):
    """Kubernetes will not do what was asked. The text continues "The pod"."""


class ClusterBusy(ClusterRefused):
    """It may do that later: the quota is used up, or its API does not answer."""


class Cluster(Protocol):
    """The pods of one namespace. Any method may raise `ClusterRefused`."""

    async def create(self, manifest: Json) -> None:
        """Create a pod, unless an earlier try has."""

    async def read(self, name: str) -> Json | None: ...

    async def delete(self, name: str) -> None:
        """Delete a pod if it is there, without waiting for its node, which may be dead."""

    async def names(self, bot_id: str) -> list[str]: ...

    async def aclose(self) -> None: ...


class KubernetesCluster:
    """The cluster that the bot runs in, or else the one in KUBECONFIG."""

    def __init__(self, namespace: str | None) -> None:
        try:
            # The operator's proxy is for the internet, and seldom has a way into the cluster.
            self._client = AsyncClient(KubeConfig.from_env(), namespace, trust_env=False)
        except Exception as error:  # a garbled KUBECONFIG can raise anything, and quote a token
            why = error if isinstance(error, ConfigError | OSError) else "its settings are garbled"
            raise Problem(
                f"[kubernetes] is set, but forkbot has no access to a cluster ({why}). "
                "Run it in one, or set KUBECONFIG."
            ) from None

    async def create(self, manifest: Json) -> None:
        with _explained("created", unless=HTTPStatus.CONFLICT):
            await self._client.create(_Pod(**manifest))

    async def read(self, name: str) -> Json | None:
        with _explained("read", unless=HTTPStatus.NOT_FOUND):
            return dict(await self._client.get(_Pod, name))
        return None

    async def delete(self, name: str) -> None:
        with _explained("deleted", unless=HTTPStatus.NOT_FOUND):
            await self._client.delete(_Pod, name, grace_period=0)

    async def names(self, bot_id: str) -> list[str]:
        with _explained("listed"):
            pods = self._client.list(_Pod, labels={BOT_LABEL: bot_id})
            return [pod["metadata"]["name"] async for pod in pods]

    async def aclose(self) -> None:
        await self._client.aclose()


@contextmanager
def _explained(done: str, unless: HTTPStatus | None = None) -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPStatusError as error:
        code = error.response.status_code
        message = (error.status.message if isinstance(error, ApiError) else None) or str(code)
        # Two pods that are admitted at once can also conflict, over the count in the quota.
        is_for_quota = "exceeded quota" in message or "resourcequotas" in message
        if code == unless and not is_for_quota:
            return
        is_passing = is_for_quota or code == HTTPStatus.TOO_MANY_REQUESTS or code >= 500
        kind = ClusterBusy if is_passing else ClusterRefused
        raise kind(f"cannot be {done}{in_brackets(message)}") from None
    except (httpx2.HTTPError, ConfigError) as error:
        why = in_brackets(str(error) or type(error).__name__)
        raise ClusterBusy(f"cannot be {done}, as Kubernetes does not answer{why}") from None
