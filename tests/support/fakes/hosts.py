"""Hosts with accelerators, faked at the driver's library and the device files, and a jax that runs on them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

H100, A10, V100 = "9 0 0 0 0 NVIDIA H100 80GB HBM3", "8 6 0 0 0 NVIDIA A10", "7 0 0 0 0 Tesla V100-SXM2-16GB"

# Like the real jax, this module silently falls back to the CPU.
JAX = """
import importlib.util, os, sys, types

config = types.SimpleNamespace(jax_default_device=None)
bridge = sys.modules["jax._src.xla_bridge"] = types.ModuleType("xla_bridge")

class Array:
    def __add__(self, other): return self
    def block_until_ready(self): pass

def local_devices():
    bridge._backends = {"started": True}
    wanted = os.environ.get("JAX_PLATFORMS", "")
    gpus = [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]
    platforms = ["cpu"]
    if "cuda" in wanted and gpus and any(importlib.util.find_spec(f"jax_cuda{n}_plugin") for n in (12, 13)):
        platforms = ["gpu"] * len(gpus)
    elif "tpu" in wanted and importlib.util.find_spec("libtpu"):
        platforms = ["tpu"] * len(os.environ.get("TPU_VISIBLE_CHIPS", "0,1,2,3").split(","))
    return [types.SimpleNamespace(platform=platform) for platform in platforms]

def default_backend(): return local_devices()[0].platform
def device_put(value, device): return Array()
"""


def add_jax(index, version, code="", **options):
    """Adds a release of the fake jax to the index, with its jaxlib and its accelerator plugins."""
    plugins = {"cuda12": "jax-cuda12-plugin", "cuda13": "jax-cuda13-plugin", "tpu": "libtpu"}
    requires = [f"jaxlib=={version}", *(f"{name}=={version}; extra == '{extra}'" for extra, name in plugins.items())]
    index.add("jax", version, JAX + code, requires=requires, extras=["cpu", *plugins], **options)
    for name in ("jaxlib", *plugins.values()):
        index.add(name, version, **options)


class Host:
    """A machine's devices, as files in a folder. Add devices to it, and pass its `variables` to a command."""

    def __init__(self, folder):
        self.root = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.variables = {"JAXWATCH_DEVICE_ROOT": str(folder)}

    def with_gpus(self, *gpus, driver="580.65.06"):
        """Adds GPUs, such as H100, which a stand-in for NVIDIA's library reports."""
        library = self.root / "libnvidia-ml.so.1"
        if not shutil.which("cc") and not os.environ.get("CI"):
            pytest.skip("the stand-in for NVIDIA's library needs a C compiler")
        if not library.exists():
            subprocess.run(
                ["cc", "-shared", "-fPIC", "-w", "-o", library, Path(__file__).with_name("nvml.c")], check=True
            )
        lines = [driver, *(f"GPU-{index:04} {gpu}" for index, gpu in enumerate(gpus))]
        (self.root / "gpus").write_text("\n".join(lines) + "\n")
        self.variables |= {"LD_LIBRARY_PATH": str(self.root), "FAKE_GPUS": str(self.root / "gpus")}
        return self

    def with_pci(self, device, count=1, node=None, vendor="0x1ae0"):
        """Adds PCI devices, such as TPU chips, as sysfs lists them. `node` is their kind of device file: vfio or
        accel.
        """
        devices = self.root / "sys/bus/pci/devices"
        for number in range(count):
            slot = devices / f"0000:00:{len(list(devices.glob('*'))):02x}.0"
            slot.mkdir(parents=True)
            (slot / "vendor").write_text(f"{vendor}\n")
            (slot / "device").write_text(f"{device}\n")
            if node == "vfio":
                group = self.root / f"sys/kernel/iommu_groups/{10 + number}"
                group.mkdir(parents=True)
                (slot / "iommu_group").symlink_to(os.path.relpath(group, slot))
            for name in {"vfio": [f"vfio/{10 + number}", "vfio/vfio"], "accel": [f"accel{number}"], None: []}[node]:
                (self.root / "dev" / name).parent.mkdir(parents=True, exist_ok=True)
                (self.root / "dev" / name).touch()
        return self
