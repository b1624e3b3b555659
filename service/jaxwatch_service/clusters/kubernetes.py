"""Kubernetes Jobs."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import kubernetes
import urllib3
from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from jaxwatch_core.model.base import UsageError
from jaxwatch_core.model.devices import short_model
from jaxwatch_core.model.recipe import Accelerator
from jaxwatch_core.scheduling.launch_rules import Launcher, LaunchStatus
from jaxwatch_service.clusters.base import ClusterError, mark_of, worker_command
from jaxwatch_service.queue.launches import LaunchRequest

_LABEL = "jaxwatch/launcher"
_TIMEOUT_SECONDS = 30
_RESOURCES = {"gpu": "nvidia.com/gpu", "tpu": "google.com/tpu"}
_GKE_GPUS = {
    **{model: f"nvidia-tesla-{model}" for model in ("t4", "p4", "p100", "v100", "a100")},
    "a10080gb": "nvidia-a100-80gb",
    "h100": "nvidia-h100-80gb",
    "h200": "nvidia-h200-141gb",
}
_GKE_TPUS = {
    "v4": "tpu-v4-podslice",
    "v5e": "tpu-v5-lite-podslice",
    "v5p": "tpu-v5p-slice",
    "v6e": "tpu-v6e-slice",
    "7x": "tpu7x",
}
_FLAT_TOPOLOGIES = {1: "1x1", 4: "2x2", 8: "2x4"}

Manifest = dict[str, Any]


def _gke_selectors(accelerator: Accelerator) -> dict[str, str]:
    model = short_model(accelerator.model or "")
    if not model:
        return {}
    if accelerator.kind == "gpu":
        return {"cloud.google.com/gke-accelerator": _GKE_GPUS.get(model, f"nvidia-{accelerator.model}")}
    topology = _FLAT_TOPOLOGIES.get(accelerator.count, "") if model in ("v5e", "v6e") else "2x2x1"
    return {
        "cloud.google.com/gke-tpu-accelerator": _GKE_TPUS.get(model, model),
        "cloud.google.com/gke-tpu-topology": topology,
    }


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME) in commands and variables, and takes $$ for $."""
    return text.replace("$", "$$")


def job_manifest(launcher: Launcher, order: LaunchRequest, base_pod: Manifest) -> Manifest:
    pod, accelerator = {"automountServiceAccountToken": False, **copy.deepcopy(base_pod)}, order.accelerator
    pod["restartPolicy"] = "Never"
    container = pod.setdefault("containers", [{"name": "worker"}])[0]
    container |= {"image": launcher.image, "command": list(map(_literal, worker_command(launcher, order)))}
    # CUDA images show a pod every GPU of its node, whatever it was given.
    hidden = {} if accelerator.kind == "gpu" else {"NVIDIA_VISIBLE_DEVICES": "void"}
    variables = launcher.env | hidden | {"JAXWATCH_TOKEN": order.token}
    container.setdefault("env", []).extend(
        {"name": name, "value": _literal(value)} for name, value in variables.items()
    )
    if accelerator.kind != "cpu":
        container.setdefault("resources", {}).setdefault("limits", {})[_RESOURCES[accelerator.kind]] = accelerator.count
        if launcher.gke:
            pod["nodeSelector"] = _gke_selectors(accelerator) | pod.get("nodeSelector", {})
    # kubectl takes `cpu: 2`, but the client takes quantities as text only.
    for one in (*pod["containers"], *pod.get("initContainers", ())):
        for kind in {"limits", "requests"} & set(one.get("resources", ())):
            one["resources"][kind] = {name: str(amount) for name, amount in one["resources"][kind].items()}
    labels = {_LABEL: mark_of(launcher), "app.kubernetes.io/name": "jaxwatch-worker"}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": order.name, "labels": labels},
        # A second try is the service's to make.
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": 600,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def sighting_of(job: Manifest, pod: Manifest | None) -> LaunchStatus:
    status = pod.get("status", {}) if pod else {}
    states = [state for container in status.get("containerStatuses", ()) for state in container["state"].values()]
    conditions = [
        one for one in status.get("conditions", ()) if (one["status"] == "True") == (one["type"] == "DisruptionTarget")
    ]
    endings = [
        one for one in job["status"].get("conditions", ()) if one["status"] == "True" and one["type"] != "Suspended"
    ]
    # From the most telling to the least.
    sources = [
        status,
        *(one for one in conditions if one["type"] != "Ready" and "Containers" not in one["type"]),
        *states,
        *endings,
    ]
    detail = next(
        (": ".join(filter(None, [one["reason"], one.get("message")])) for one in sources if one.get("reason")), ""
    )
    if endings or status.get("phase") in ("Succeeded", "Failed") or job["status"].get("failed"):
        return LaunchStatus("ended", detail)
    if status.get("phase") == "Running":
        return LaunchStatus("running")
    return LaunchStatus(
        "pending", detail or ("starting" if pod else "it has no pod; check the namespace's quota and policies")
    )


class Kubernetes:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        try:
            self._base_pod = YAML(typ="safe").load(Path(launcher.pod)) if launcher.pod else {}
            configuration = kubernetes.client.Configuration()
            try:
                kubernetes.config.load_incluster_config(configuration)
            except kubernetes.config.ConfigException:
                kubernetes.config.load_kube_config(client_configuration=configuration)
        except (OSError, YAMLError, kubernetes.config.ConfigException) as error:
            raise UsageError(f"The launcher {launcher.name} cannot start: {error}") from None
        if not isinstance(self._base_pod, dict):
            raise UsageError(f"{launcher.pod} must hold a pod's `spec`, as keys and values.")
        client = kubernetes.client.ApiClient(configuration)
        self._batch, self._core = kubernetes.client.BatchV1Api(client), kubernetes.client.CoreV1Api(client)

    @contextmanager
    def _calling(self) -> Iterator[dict[str, Any]]:
        try:
            yield {"namespace": self._launcher.namespace, "_request_timeout": _TIMEOUT_SECONDS}
        except kubernetes.client.ApiException as error:
            raise ClusterError(f"{error.status} {error.reason}: {error.body}") from None
        except urllib3.exceptions.HTTPError as error:
            raise ClusterError(str(error)) from None
        except ValidationError as error:
            # Without the values: the manifest holds a token.
            faults = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
            raise ClusterError("; ".join(faults)) from None

    def submit(self, order: LaunchRequest) -> None:
        manifest: Any = job_manifest(self._launcher, order, self._base_pod)  # the client takes plain values too
        with self._calling() as common:
            self._batch.create_namespaced_job(body=manifest, **common)

    def sightings(self) -> dict[str, LaunchStatus]:
        selector = f"{_LABEL}={mark_of(self._launcher)}"
        with self._calling() as common:
            jobs, pods = (
                self._batch.api_client.sanitize_for_serialization(listing(label_selector=selector, **common).items)
                for listing in (self._batch.list_namespaced_job, self._core.list_namespaced_pod)
            )
        by_job = {pod["metadata"]["labels"].get("job-name"): pod for pod in pods}
        return {job["metadata"]["name"]: sighting_of(job, by_job.get(job["metadata"]["name"])) for job in jobs}

    def remove(self, name: str) -> None:
        with self._calling() as common:
            try:
                self._batch.delete_namespaced_job(name=name, propagation_policy="Background", **common)
            except kubernetes.client.ApiException as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
