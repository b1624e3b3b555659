"""GPU and TPU cells, end to end, on faked hosts."""

import json
import os
import subprocess
import sys

import httpx
import pytest

from support.fakes.hosts import H100, Host, add_jax
from support.workspace import eventually, releases_blamed

ON_DEVICE = "import jax\ndef test_backend():\n    jax.default_backend()\n"


@pytest.fixture
def host(jaxwatch):
    jaxwatch.variables.pop("CUDA_VISIBLE_DEVICES", None)
    return Host(jaxwatch.folder / "host")


def test_each_cell_gets_its_own_devices_and_none_falls_back(jaxwatch, index, host):
    add_jax(index, "0.8.0")
    index.add("jax", "0.9.0", extras=["cpu"])  # knows no accelerator extra
    seen = jaxwatch.folder / "seen"
    seen.mkdir()
    exclusive = f"""
        import jax, os, pathlib, time
        def test_alone():
            names = os.environ["CUDA_VISIBLE_DEVICES"] or os.environ.get("TPU_VISIBLE_CHIPS", "")
            marks = [pathlib.Path({str(seen)!r}, name) for name in names.split(",") if name]
            for mark in marks: mark.touch(exist_ok=False)
            time.sleep(1)
            for mark in marks: mark.unlink()
            assert [device.platform for device in jax.local_devices()] == os.environ["EXPECTED"].split()
    """
    jaxwatch.write({"app/test_alone.py": exclusive, "app/on_device.py": ON_DEVICE})
    jaxwatch.matrix("""
        matrix: {packages: {jax: 0.8.0}, accelerator: gpu, env: {EXPECTED: gpu}}
        suites:
          default: {}
          cuda12: {cuda: cuda12}
          both: {matrix: {accelerator: "gpu:h100*2", env: {EXPECTED: gpu gpu}}}
          slice: {matrix: {accelerator: "tpu:v5e*2", env: {EXPECTED: tpu tpu}}}
          cpu: {matrix: {accelerator: cpu, env: {EXPECTED: cpu, CUDA_VISIBLE_DEVICES: "0"}}}
          hidden: {run: CUDA_VISIBLE_DEVICES= pytest on_device.py}
          misconfigured: {pytest: on_device.py, matrix: {env: {JAX_PLATFORMS: cpu}}}
          no runtime: {matrix: {packages: {jax: 0.9.0}}}
          too big: {matrix: {accelerator: "gpu:h100*8"}}
    """)
    variables = host.with_gpus(H100, H100).with_pci("0x0063", 4, "vfio").variables
    cells = jaxwatch.run("--no-bisect", "--jobs", "4", **variables).cells_by("suite")
    assert {name: cell["status"] for name, cell in cells.items()} == {
        **dict.fromkeys(["default", "cuda12", "both", "slice", "cpu"], "passed"),
        "hidden": "failed",
        "misconfigured": "unavailable",
        "no runtime": "uninstallable",
        "too big": "unavailable",
    }
    assert "jax ran on cpu, not on gpu" in cells["hidden"]["reason"]
    assert "jax-cuda13-plugin" in cells["default"]["packages"]
    assert "jax-cuda12-plugin" in cells["cuda12"]["packages"]
    assert (
        "2 × NVIDIA H100 80GB HBM3 (driver 580.65.06, CUDA 12 and 13); 4 × TPU v5e"
        in jaxwatch("doctor", **variables).out
    )


@pytest.mark.parametrize("shows_on", ["cpu gpu", "gpu"])
@pytest.mark.slow
def test_a_failure_is_searched_on_the_cpu_if_it_shows_there(jaxwatch, index, host, shows_on):
    for minor in range(4):
        add_jax(
            index, f"0.8.{minor}", f"BROKEN_ON = {shows_on if minor > 1 else ''!r}", uploaded=f"2020-0{minor + 1}-01"
        )
    jaxwatch.write(
        {"app/test_it.py": "import jax\ndef test_it():\n    assert jax.default_backend() not in jax.BROKEN_ON\n"}
    )
    jaxwatch.matrix("matrix: {accelerator: gpu, packages: {jax: [0.8.0, 0.8.3]}}")
    done = jaxwatch.run(**host.with_gpus(H100).variables).json
    assert releases_blamed(done) == [("jax", "0.8.1", "0.8.2")]
    probes = done["searches"][0]["probes"]
    on_device = [probe for probe in probes if "on the CPU" not in probe["label"]]
    assert {probe["job"] for probe in on_device} >= set(done["culprits"][0]["proof"].values())
    assert len(on_device) == (2 if "cpu" in shows_on else len(probes) - 2)


@pytest.mark.slow
def test_a_faulty_device_takes_its_worker_out_of_service_and_fails_nothing(jaxwatch, index, host):
    add_jax(index, "0.8.0")
    dies = "import jax, os, pathlib\ndef test_it():\n    gpus = pathlib.Path(os.environ['LD_LIBRARY_PATH'], 'gpus')\n    if 'faulty' in str(gpus.parent):\n        gpus.write_text(gpus.read_text().replace('9 0 0 0', '9 0 1 0'))\n        assert False\n"
    jaxwatch.write({"app/test_it.py": dies})
    jaxwatch.matrix("matrix: {accelerator: gpu, packages: {jax: 0.8.0}}")
    _, url = jaxwatch.serve("--no-workers")
    remote = {"JAXWATCH_SERVER": url, "JAXWATCH_TOKEN": jaxwatch("token", "create", "me").out.strip()}
    jaxwatch.start("worker", "--name", "faulty", **remote, **Host(host.root / "faulty").with_gpus(H100).variables)
    run = jaxwatch.start("run", "--json", **remote)

    out_of_service = eventually(
        lambda: [worker for worker in httpx.get(f"{url}/api/v1/workers").json() if worker["state"] == "sick"]
    )
    assert "uncorrected memory errors" in out_of_service[0]["problem"]
    jaxwatch.start("worker", **remote, **host.with_gpus(H100).variables)
    assert jaxwatch.finish(run).json["cells"][0]["status"] == "passed"


@pytest.mark.real
@pytest.mark.slow
def test_gpu_locks_resolve_on_the_real_index_for_old_and_new_jax(jaxwatch, host):
    """Only resolved: the CUDA wheels are gigabytes."""
    script = """
        import json, sys
        from datetime import UTC, datetime
        from jaxwatch_cli.settings import load_settings
        from jaxwatch_core.model.recipe import Accelerator, Indexes, Recipe, ResolveRequest, Source
        from jaxwatch_core.protocol.tasks import ResolveTask, SourceTask
        from jaxwatch_clients.default_index import default_index
        from jaxwatch_worker.workspace.folder import attempt_folder
        from jaxwatch_worker.workspace.context import AttemptContext
        from jaxwatch_worker.workspace.log import AttemptLog
        from jaxwatch_worker.tasks.dispatch import perform

        where = {"source": Source(kind="folder", location=sys.argv[1]), "indexes": Indexes(url=default_index())}
        recipe = Recipe(project="p", suite="s", python=sys.argv[2], accelerator=Accelerator(kind="gpu"), **where)
        with attempt_folder() as folder:
            context = AttemptContext(folder, load_settings().machine(), AttemptLog())
            revision = perform(context, SourceTask(**where)).revision
            for jax in sys.argv[3:]:
                wanted = ResolveRequest(now=datetime.now(UTC), choices={"jax": jax})
                result = perform(context, ResolveTask(recipe=recipe, revision=revision, wanted=wanted))
                print(json.dumps(result.lock.labels if result.kind == "resolve" else result.reason))
    """
    jaxwatch.write({"resolve.py": script, "app/empty": ""})
    variables = (
        jaxwatch.variables
        | host.with_gpus(H100).variables
        | {"UV_DEFAULT_INDEX": os.environ.get("UV_DEFAULT_INDEX", "")}
    )
    command = [sys.executable, jaxwatch.folder / "resolve.py", jaxwatch.folder / "app", "3.11", "0.4.35", "0.9.2"]
    old, new = map(json.loads, subprocess.check_output(command, env=variables).splitlines())
    assert old["jax-cuda12-plugin"] == "0.4.35"
    assert old["jaxlib"] == "0.4.34"
    assert "nvidia-cudnn-cu12" in old
    assert new["jax-cuda13-plugin"] == "0.9.2"
    assert "nvidia-cudnn-cu13" in new
