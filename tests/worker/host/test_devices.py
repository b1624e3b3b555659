"""How a worker finds its devices, matches them to a cell, and shares them among attempts."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from jaxwatch_core.matrix.values import parse_accelerator
from jaxwatch_core.model.devices import Device, device_variables, groups_for, jax_extra
from jaxwatch_core.model.requirements import Uninstallable
from jaxwatch_worker.host.hardware import Hardware
from jaxwatch_worker.workspace.device_locks import holding_devices
from support.fakes.hosts import A10, H100, V100, Host
from support.workspace import eventually

SURVEY = "from jaxwatch_worker.host.hardware import *; from pydantic_core import to_json; print(to_json(Hardware(Path('/none')).survey()).decode())"


def gpus_of(host, **variables):
    """Surveys a faked host. That takes a new process, which loads the fake driver library by name."""
    inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    return json.loads(
        subprocess.check_output([sys.executable, "-c", SURVEY], env=inherited | host.variables | variables)
    )


def gpu(number, model="NVIDIA H100 80GB HBM3", driver="580.1", capability=9.0):
    return Device(kind="gpu", id=f"GPU-{number}", model=model, driver=driver, capability=capability)


def ids(accelerator, devices, cuda=None):
    return [[device.id for device in group] for group in groups_for(parse_accelerator(accelerator), devices, cuda)]


def test_gpus_come_from_nvml_with_their_mig_instances(tmp_path):
    host = Host(tmp_path).with_gpus(A10, H100.replace("0 0 0 NVIDIA", "0 0 2 NVIDIA"), V100, driver="535.183.01")
    found = gpus_of(host)["devices"]
    assert [device["id"] for device in found] == ["GPU-0000", "MIG-0001-0", "MIG-0001-1", "GPU-0002"]
    assert found[0]["model"] == "NVIDIA A10"
    assert found[0]["driver"] == "535.183.01"
    assert found[0]["capability"] == 8.6
    assert [device["id"] for device in gpus_of(host, CUDA_VISIBLE_DEVICES="2,MIG-0001-1")["devices"]] == [
        "MIG-0001-1",
        "GPU-0002",
    ]
    assert gpus_of(host, CUDA_VISIBLE_DEVICES="")["devices"] == []


def test_lost_gpus_and_memory_errors_are_faults(tmp_path):
    faults = gpus_of(Host(tmp_path).with_gpus(H100, "9 0 3 0 0 NVIDIA H100", "9 0 0 1 0 NVIDIA H100"))["faults"]
    assert faults == [
        "GPU 1 (GPU-0001) has uncorrected memory errors. Reset it.",
        "GPU 2 does not answer: GPU is lost.",
    ]


@pytest.mark.parametrize(
    ("device", "node", "model", "nodes"),
    [("0x0063", "vfio", "v5e", ("/dev/vfio/13", "/dev/vfio/vfio")), ("0x005e", "accel", "v4", ("/dev/accel3",))],
)
def test_tpus_come_from_pci_ids(tmp_path, device, node, model, nodes):
    Host(tmp_path).with_pci("0x0042").with_pci(device, vendor="0x8086").with_pci(device, 4, node)
    chips = [device for device in Hardware(tmp_path).survey().devices if device.kind == "tpu"]
    assert [(chip.id, chip.model) for chip in chips] == [(str(n), model) for n in range(4)]
    assert chips[3].nodes == nodes


def test_a_chip_without_its_node_is_not_listed(tmp_path):
    Host(tmp_path).with_pci("0x0063")
    survey = Hardware(tmp_path).survey()
    assert [device for device in survey.devices if device.kind == "tpu"] == []
    assert "TPU chip 0 (v5e) needs" in survey.warnings[-1]


def test_models_and_counts_are_matched():
    mixed = [
        gpu(0),
        gpu(1),
        gpu(2, "NVIDIA A100-SXM4-80GB", "535.1"),
        gpu(3, "NVIDIA GeForce RTX 4090"),
        gpu(4, "Tesla K80", "470.1", 3.7),
    ]
    assert ids("gpu:h100*2", mixed) == ids("gpu*2", mixed) == [["GPU-0", "GPU-1"]]
    assert [ids(name, mixed) for name in ("gpu:h100*8", "gpu:a10", "gpu:k80", "tpu")] == [[]] * 4
    assert ids("gpu:a100-80gb", mixed) == [["GPU-2"]]
    assert ids("gpu:rtx4090", mixed) == [["GPU-3"]]
    assert ids("gpu:a100", mixed, 13) == []


def test_a_tpu_slice_is_a_block_of_neighbours():
    chips = [Device(kind="tpu", id=str(number), model="v5e") for number in range(8)]
    assert ids("tpu:v5litepod*4", chips) == [list("0123"), list("4567")]
    assert ids("tpu*3", chips) == ids("tpu:v6e", chips) == []
    variables = device_variables(chips[4:], chips_on_host=8)
    assert variables["TPU_VISIBLE_CHIPS"] == "4,5,6,7"
    assert variables["TPU_CHIPS_PER_PROCESS_BOUNDS"] == "2,2,1"
    assert device_variables(chips, chips_on_host=8) == {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize(
    ("kind", "jax", "device", "forced", "extra", "needs_the_archive"),
    [
        ("gpu", "0.4.20", gpu(0), None, "cuda12_pip", True),
        ("gpu", "0.7.1", gpu(0), None, "cuda12", False),
        ("gpu", "0.7.2", gpu(0), None, "cuda13", False),
        ("gpu", "0.7.2", gpu(0), 12, "cuda12", False),
        ("gpu", "0.9.0", gpu(0, driver="575.9"), None, "cuda12", False),
        ("gpu", "0.9.0", gpu(0, capability=7.0), None, "cuda12", False),
        ("tpu", "0.5.0", None, None, "tpu", True),
        ("tpu", "0.5.3", None, None, "tpu", False),
    ],
)
def test_the_extra_fits_the_release_and_the_driver(kind, jax, device, forced, extra, needs_the_archive):
    chosen = jax_extra(kind, jax, [device], forced)
    assert chosen.name == extra
    assert bool(chosen.find_links) == needs_the_archive


def test_a_cuda_that_a_release_lacks_is_refused():
    with pytest.raises(Uninstallable, match="no build for CUDA 13"):
        jax_extra("gpu", "0.6.2", [gpu(0)], 13)


def test_small_jobs_cannot_slip_past_a_waiting_big_one(tmp_path):
    hardware, pool, never, order = Hardware(tmp_path), [[gpu(0), gpu(1)]], threading.Event(), []

    def hold(count):
        with holding_devices(hardware, pool, count, never) as devices:
            order.append([device.id for device in devices])

    big, small = (threading.Thread(target=hold, args=(count,)) for count in (2, 1))
    with ExitStack() as first:
        assert first.enter_context(holding_devices(hardware, pool, 1, never)) == [gpu(0)]
        big.start()
        turnstile = tmp_path / "tmp/jaxwatch-devices/gpu-turnstile"
        eventually(lambda: subprocess.call(["flock", "--nonblock", turnstile, "true"]))
        small.start()
        small.join(0.3)
        assert order == []  # though one GPU is free
    big.join()
    small.join()
    assert order[0] == ["GPU-0", "GPU-1"]
