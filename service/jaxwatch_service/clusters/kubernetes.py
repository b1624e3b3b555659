"""Starts workers as Kubernetes Jobs."""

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
from jaxwatch_service.clusters.base import ClusterError, launcher_tag, worker_command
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
    """Returns the node labels by which GKE finds a machine with this model of accelerator."""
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
    """Escapes a text for Kubernetes, which expands $(NAME) in commands and variables, and reads $$ as $."""
    return text.replace("$", "$$")


def _pod_spec(launcher: Launcher, request: LaunchRequest, base_pod: Manifest) -> Manifest:
    """Returns the operator's own pod spec, with its first container set up to run the worker."""
    accelerator = request.accelerator
    pod = {"automountServiceAccountToken": False, **copy.deepcopy(base_pod), "restartPolicy": "Never"}
    worker = pod.setdefault("containers", [{"name": "worker"}])[0]
    worker |= {"image": launcher.image, "command": [_literal(word) for word in worker_command(launcher, request)]}
    # CUDA images show a pod every GPU of its node, whatever it was given.
    hidden = {} if accelerator.kind == "gpu" else {"NVIDIA_VISIBLE_DEVICES": "void"}
    variables = launcher.env | hidden | {"JAXWATCH_TOKEN": request.token}
    worker.setdefault("env", []).extend({"name": name, "value": _literal(value)} for name, value in variables.items())
    if accelerator.kind != "cpu":
        limits = worker.setdefault("resources", {}).setdefault("limits", {})
        limits[_RESOURCES[accelerator.kind]] = accelerator.count
        if launcher.gke:
            pod["nodeSelector"] = _gke_selectors(accelerator) | pod.get("nodeSelector", {})
    # kubectl takes `cpu: 2`, but the client takes quantities as text only.
    for container in (*pod["containers"], *pod.get("initContainers", ())):
        resources = container.get("resources", {})
        for kind in {"limits", "requests"} & set(resources):
            resources[kind] = {name: str(amount) for name, amount in resources[kind].items()}
    return pod


def job_manifest(launcher: Launcher, request: LaunchRequest, base_pod: Manifest) -> Manifest:
    """Returns the Kubernetes Job for one launch."""
    labels = {_LABEL: launcher_tag(launcher), "app.kubernetes.io/name": "jaxwatch-worker"}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": request.name, "labels": labels},
        # Only the service decides on a second try.
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": 600,
            "template": {"metadata": {"labels": labels}, "spec": _pod_spec(launcher, request, base_pod)},
        },
    }


def _explains_a_problem(condition: Manifest) -> bool:
    """Whether a pod's condition is bad news, and says more than that the containers are not ready."""
    if condition["type"] == "DisruptionTarget":
        return bool(condition["status"] == "True")
    return condition["status"] != "True" and condition["type"] != "Ready" and "Containers" not in condition["type"]


def _detail_of(pod_status: Manifest, job_endings: list[Manifest]) -> str:
    """Returns the most telling reason that Kubernetes gives for a launch's state, with its message."""
    problems = [condition for condition in pod_status.get("conditions", ()) if _explains_a_problem(condition)]
    states = [state for container in pod_status.get("containerStatuses", ()) for state in container["state"].values()]
    for source in (pod_status, *problems, *states, *job_endings):
        if source.get("reason"):
            return ": ".join(filter(None, [source["reason"], source.get("message")]))
    return ""


def _status_of(job: Manifest, pod: Manifest | None) -> LaunchStatus:
    pod_status = pod.get("status", {}) if pod else {}
    conditions = job["status"].get("conditions", ())
    endings = [
        condition for condition in conditions if condition["status"] == "True" and condition["type"] != "Suspended"
    ]
    detail = _detail_of(pod_status, endings)
    if endings or pod_status.get("phase") in ("Succeeded", "Failed") or job["status"].get("failed"):
        return LaunchStatus("ended", detail)
    if pod_status.get("phase") == "Running":
        return LaunchStatus("running")
    fallback = "starting" if pod else "it has no pod; check the namespace's quota and policies"
    return LaunchStatus("pending", detail or fallback)


class Kubernetes:
    """A `Cluster` that calls Kubernetes with the service's own account, or outside a pod with the user's kubeconfig."""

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
        """Yields the arguments that every call needs, and turns the client's errors into ClusterError."""
        try:
            yield {"namespace": self._launcher.namespace, "_request_timeout": _TIMEOUT_SECONDS}
        except kubernetes.client.ApiException as error:
            raise ClusterError(f"{error.status} {error.reason}: {error.body}") from None
        except urllib3.exceptions.HTTPError as error:
            raise ClusterError(str(error)) from None
        except ValidationError as error:
            # Without the values: the manifest holds a token.
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise ClusterError("; ".join(faults)) from None

    def submit(self, request: LaunchRequest) -> None:
        manifest: Any = job_manifest(self._launcher, request, self._base_pod)  # the client takes plain values too
        with self._calling() as common:
            self._batch.create_namespaced_job(body=manifest, **common)

    def list_launches(self) -> dict[str, LaunchStatus]:
        selector = f"{_LABEL}={launcher_tag(self._launcher)}"
        with self._calling() as common:
            jobs, pods = (
                self._batch.api_client.sanitize_for_serialization(listing(label_selector=selector, **common).items)
                for listing in (self._batch.list_namespaced_job, self._core.list_namespaced_pod)
            )
        by_job = {pod["metadata"]["labels"].get("job-name"): pod for pod in pods}
        return {job["metadata"]["name"]: _status_of(job, by_job.get(job["metadata"]["name"])) for job in jobs}

    def remove(self, name: str) -> None:
        with self._calling() as common:
            try:
                self._batch.delete_namespaced_job(name=name, propagation_policy="Background", **common)
            except kubernetes.client.ApiException as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
