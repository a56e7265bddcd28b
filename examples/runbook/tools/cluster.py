"""Kubernetes deployments.

A change names the value that it replaces. So an approver sees both, `reconcile` can tell whether
it happened, and `undo` knows what to put back.
"""

import os
import ssl
from typing import Annotated, Any

import httpx2
from pydantic import Field

from wakeful import ToolContext, tool

REPLICAS = "/spec/replicas"
IMAGE = "/spec/template/spec/containers/0/image"

Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]*$")]


@tool(effect="read", retries=3)
def read_deployment(call: ToolContext, name: Name) -> dict[str, Any]:
    """How many replicas a deployment asks for and has ready, and its image."""
    deployment = cluster(call, "GET", name)
    return {
        "replicas": deployment["spec"]["replicas"],
        "ready": deployment["status"].get("readyReplicas", 0),
        "image": deployment["spec"]["template"]["spec"]["containers"][0]["image"],
    }


def was_scaled(call: ToolContext, name: str, old: int, new: int) -> bool | None:
    """After a crash, Wakeful asks this. With any third value, it asks a person."""
    return {old: False, new: True}.get(read_deployment(call, name)["replicas"])


def scale_back(call: ToolContext, name: str, old: int, new: int) -> None:
    swap(call, name, REPLICAS, new, old)


@tool(timeout="1m", reconcile=was_scaled, undo=scale_back)
def scale(call: ToolContext, name: Name, old: int, new: int) -> None:
    """Change a deployment's replicas from the number that it has now."""
    swap(call, name, REPLICAS, old, new)


def was_set(call: ToolContext, name: str, old: str, new: str) -> bool | None:
    return {old: False, new: True}.get(read_deployment(call, name)["image"])


def set_back(call: ToolContext, name: str, old: str, new: str) -> None:
    swap(call, name, IMAGE, new, old)


@tool(timeout="1m", reconcile=was_set, undo=set_back)
def set_image(call: ToolContext, name: Name, old: str, new: str) -> None:
    """Change a deployment's image from the one that it has now."""
    swap(call, name, IMAGE, old, new)


def swap(call: ToolContext, name: str, path: str, old: object, new: object) -> None:
    """The cluster refuses the whole patch unless the field still has the old value."""
    test = {"op": "test", "path": path, "value": old}
    cluster(call, "PATCH", name, [test, {"op": "replace", "path": path, "value": new}])


def cluster(call: ToolContext, method: str, name: str, patch: object = None) -> dict[str, Any]:
    namespace = os.environ.get("KUBE_NAMESPACE", "default")
    url = f"{os.environ['KUBE_URL']}/apis/apps/v1/namespaces/{namespace}/deployments/{name}"
    headers = {
        "Authorization": f"Bearer {call.credential('cluster')}",
        "Content-Type": "application/json-patch+json",
    }
    authority = os.environ.get("KUBE_CA")
    trust = ssl.create_default_context(cafile=call.folder / authority) if authority else True
    try:
        answer = httpx2.request(method, url, json=patch, headers=headers, verify=trust, timeout=30)
    except httpx2.ConnectError as error:
        raise RuntimeError(f"cannot reach the cluster: {error}") from error
    if answer.status_code == 422:  # Kubernetes does not say which operation failed.
        raise RuntimeError(f"refused: the old value is out of date, or the new invalid: {patch}")
    if answer.is_error:  # After a 5xx, as after a timeout, Wakeful takes the outcome as unknown.
        raise RuntimeError(f"the cluster answered {answer.status_code}: {answer.text.strip()}")
    return answer.json()
