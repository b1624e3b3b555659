"""Launchers against a real Slurm and a real Kubernetes node."""

import json
import os
import subprocess
from pathlib import Path

import httpx
import pytest

from support.fakes.hosts import H100, Host, add_jax
from support.workspace import JAXWATCH, eventually, releases_blamed

ROOT = Path(__file__).parents[3]
DEMO_CULPRITS = [("flax", "0.7.0", "0.7.1"), ("jax", "0.5.3", "0.6.0")]


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def kubectl(*arguments):
    return output(
        "kubectl", "--kubeconfig", os.environ["JAXWATCH_TEST_ADMIN_KUBECONFIG"], "--namespace", "jaxwatch", *arguments
    )


def serve_with(jaxwatch, launcher, projects):
    """Starts a service whose only workers are launched, and returns the variables that reach it."""
    port = jaxwatch.free_port()
    launcher = launcher | {"server": f"http://127.0.0.1:{port}", "limit": 2}
    jaxwatch.write({"matrix.yaml": f"launchers: {json.dumps({'rig': launcher})}\n{projects}"})
    _, url = jaxwatch.serve("--no-workers", port=port)
    return {"JAXWATCH_SERVER": url, "JAXWATCH_TOKEN": jaxwatch("token", "create", "me").out.strip()}


def demo_projects(jaxwatch):
    del jaxwatch.variables["UV_DEFAULT_INDEX"]
    return (ROOT / "matrix.yaml").read_text().replace("source: examples", f"source: {ROOT}/examples")


def device_project(jaxwatch, accelerators, check):
    """Its first attempt hangs, so that there is a launch to take away."""
    add_jax(jaxwatch.index, "0.8.0")
    mark = jaxwatch.folder / "host" / "started"
    test = f"import jax, os, time\ndef test_it():\n    if not os.path.exists({str(mark)!r}):\n        open({str(mark)!r}, 'w').close()\n        time.sleep(600)\n    assert {check}\n"
    jaxwatch.index.add_sdist("app", "1", {"test_it.py": test})
    return (
        mark,
        f"projects: {{app: {{source: 'pypi:app', matrix: {{accelerator: {json.dumps(accelerators)}, packages: {{jax: 0.8.0}}}}}}}}",
    )


def slurm_launcher(jaxwatch, **more):
    assert os.environ.get("SLURM_CONF"), "run this under rigs/slurm"
    passed = ("JAXWATCH_CACHE", "PATH", "HOME", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "UV_PYTHON_DOWNLOADS")
    variables = {name: jaxwatch.variables[name] for name in passed if name in jaxwatch.variables}
    return {"kind": "slurm", "command": str(JAXWATCH), **more, "env": variables | more.get("env", {})}


@pytest.mark.slurm
def test_the_demo_through_slurm(jaxwatch):
    remote = serve_with(jaxwatch, slurm_launcher(jaxwatch), demo_projects(jaxwatch))
    assert releases_blamed(jaxwatch.run(**remote).json) == DEMO_CULPRITS


@pytest.mark.slurm
def test_a_slurm_job_gets_its_gpu_and_is_launched_again_if_cancelled(jaxwatch):
    host = Host(jaxwatch.folder / "host").with_gpus(H100, H100)
    mark, projects = device_project(jaxwatch, "gpu:h100", "os.environ['CUDA_VISIBLE_DEVICES'] == 'GPU-0000'")
    remote = serve_with(
        jaxwatch, slurm_launcher(jaxwatch, accelerators=["cpu", "gpu:h100*2"], env=host.variables), projects
    )
    run = jaxwatch.start("run", "--json", **remote)
    eventually(mark.exists)
    job, gres = output("squeue", "--noheader", "--states=RUNNING", "--format=%i %b").split()
    output("scancel", job)
    cell = jaxwatch.finish(run).json["cells"][0]
    assert gres.endswith("gpu:h100:1")
    assert cell["status"] == "passed"
    assert cell["attempts"] == 2
    eventually(lambda: not output("squeue", "--noheader"))


def kubernetes_launcher(jaxwatch, *shared, **more):
    assert os.environ.get("JAXWATCH_TEST_ADMIN_KUBECONFIG"), "run this under rigs/kubernetes"
    cache = jaxwatch.folder / "pod-cache"
    cache.mkdir()
    cache.chmod(0o777)
    mounts = {f"v{number}": (str(path), str(path)) for number, path in enumerate(shared)} | {
        "cache": (str(cache), "/cache")
    }
    pod = {
        "hostNetwork": True,
        "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, (path, _) in mounts.items()],
        "containers": [
            {
                "name": "worker",
                "volumeMounts": [{"name": name, "mountPath": path} for name, (_, path) in mounts.items()],
                "imagePullPolicy": "Never",
                "resources": {"requests": {"cpu": 0.1}},
            }
        ],
    }
    jaxwatch.write({"pod.yaml": json.dumps(pod)})
    variables = {"JAXWATCH_CACHE": "/cache", "REQUESTS_CA_BUNDLE": "/etc/ssl/certs/ca-certificates.crt"}
    return {
        "kind": "kubernetes",
        "image": "jaxwatch-worker",
        "pod": "pod.yaml",
        "gke": True,
        **more,
        "env": variables | more.get("env", {}),
    }


@pytest.mark.kubernetes
def test_the_demo_through_kubernetes(jaxwatch):
    remote = serve_with(jaxwatch, kubernetes_launcher(jaxwatch, ROOT / "examples"), demo_projects(jaxwatch))
    assert releases_blamed(jaxwatch.run(**remote).json) == DEMO_CULPRITS
    eventually(lambda: not kubectl("get", "jobs,pods", "--output=name"), 120)


@pytest.mark.kubernetes
def test_a_tpu_pod_is_launched_again_if_deleted_and_one_that_cannot_be_placed_says_why(jaxwatch):
    host = Host(jaxwatch.folder / "host").with_pci("0x0063", 4, "vfio")
    for path in (host.root, *host.root.glob("dev/vfio/*")):
        path.chmod(0o777)
    mark, projects = device_project(jaxwatch, ["tpu:v5e*4", "gpu:h100"], "len(jax.local_devices()) == 4")
    options = {"accelerators": ["cpu", "tpu:v5e*4", "gpu:h100"], "pending_timeout": "30s", "env": host.variables}
    remote = serve_with(jaxwatch, kubernetes_launcher(jaxwatch, host.root, **options), projects)
    run = jaxwatch.start("run", "--json", **remote)
    eventually(mark.exists)
    (pod,) = json.loads(kubectl("get", "pods", "--field-selector=status.phase=Running", "--output=json"))["items"]
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"google.com/tpu": "4"}
    assert httpx.get(f"{remote['JAXWATCH_SERVER']}/api/v1/workers").json()[0]["name"] in pod["metadata"]["name"]
    kubectl("delete", "pod", pod["metadata"]["name"])
    tpu, gpu = jaxwatch.finish(run).json["cells"]
    assert tpu["status"] == "passed", tpu["reason"]
    assert tpu["attempts"] == 2, tpu["reason"]
    assert gpu["status"] == "unavailable", gpu["reason"]
    assert "Unschedulable" in gpu["reason"], gpu["reason"]
    eventually(lambda: not kubectl("get", "jobs,pods", "--output=name"), 120)


@pytest.mark.kubernetes
def test_the_services_manifests_are_valid():
    applied = kubectl("apply", "--dry-run=server", "--filename", str(ROOT / "docker/kubernetes/service.yaml"))
    assert applied.count("created") == 2
