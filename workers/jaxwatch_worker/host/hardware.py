"""Finds this host's GPUs and TPUs, and tells when one has gone wrong. Nothing here uses the network."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxwatch_core.model.devices import Device

_GOOGLE = "0x1ae0"
# Google's network cards and disks have the same vendor id.
_TPU_MODELS = {
    "0x0027": "v3",
    "0x0056": "plc",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "7x",
    "0x0083": "8i",
    "0x007c": "8t",
}


@dataclass
class Survey:
    devices: list[Device] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # of devices that are there
    warnings: list[str] = field(default_factory=list)  # on devices that cannot be used


@dataclass(frozen=True)
class Hardware:
    root: Path = Path("/")  # holds sys and dev

    def survey(self) -> Survey:
        survey = Survey()
        _add_gpus(survey)
        self._add_tpus(survey)
        return survey

    def tpu_chips(self) -> list[tuple[Path, str]]:
        found = []
        for slot in sorted(self.root.glob("sys/bus/pci/devices/*")):
            with suppress(OSError):
                vendor, device = ((slot / name).read_text(encoding="ascii").strip() for name in ("vendor", "device"))
                found += [(slot, _TPU_MODELS[device])] if vendor == _GOOGLE and device in _TPU_MODELS else []
        return found

    def _add_tpus(self, survey: Survey) -> None:
        allowed = os.environ.get("TPU_VISIBLE_CHIPS")
        for number, (slot, model) in enumerate(self.tpu_chips()):
            if allowed is not None and str(number) not in allowed.split(","):
                continue
            group = slot / "iommu_group"
            vfio = (f"/dev/vfio/{group.resolve().name}", "/dev/vfio/vfio")
            accel = next((f"/dev/{node.name}" for node in slot.glob("accel/accel*")), f"/dev/accel{number}")
            nodes = (accel,) if model in ("v3", "plc", "v4") or not group.exists() else vfio
            if all(os.access(self.root / node.lstrip("/"), os.R_OK | os.W_OK) for node in nodes):
                survey.devices.append(Device(kind="tpu", id=str(number), model=model, nodes=nodes))
            else:
                survey.warnings.append(f"TPU chip {number} ({model}) needs read and write access to {nodes[0]}.")


@contextmanager
def _unless_unsupported(nvml: Any) -> Iterator[None]:
    """Older drivers and smaller cards answer only some questions."""
    with suppress(nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound, nvml.NVMLError_NoPermission):
        yield


def _add_gpus(survey: Survey) -> None:
    import pynvml as nvml

    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        if not isinstance(error, nvml.NVMLError_LibraryNotFound):
            survey.warnings.append(f"NVIDIA's driver does not answer ({error}). Load it, or reboot after an upgrade.")
        return
    try:
        # Whoever starts a worker, Slurm for one, may give it only some of the host's GPUs.
        allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = None if allowed is None else [name for name in re.split(r"[,\s]+", allowed) if name]
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                _add_gpu(nvml, index, names, survey)
            except nvml.NVMLError_NoPermission:
                continue  # another job's
            except nvml.NVMLError as error:
                if names is None or str(index) in names:
                    survey.faults.append(f"GPU {index} does not answer: {error}.")
    except nvml.NVMLError as error:
        survey.faults.append(f"NVIDIA's driver failed: {error}.")
    finally:
        nvml.nvmlShutdown()


def _add_gpu(nvml: Any, index: int, allowed: list[str] | None, survey: Survey) -> None:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    card = Device(
        kind="gpu",
        id=nvml.nvmlDeviceGetUUID(handle),
        model=nvml.nvmlDeviceGetName(handle),
        driver=nvml.nvmlSystemGetDriverVersion(),
        capability=major + minor / 10,
    )
    devices = [card]
    with _unless_unsupported(nvml):
        if nvml.nvmlDeviceGetMigMode(handle)[0]:
            devices = []
            for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
                with suppress(nvml.NVMLError_NotFound):
                    instance = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
                    devices.append(
                        card.but(id=nvml.nvmlDeviceGetUUID(instance), model=nvml.nvmlDeviceGetName(instance))
                    )
    if allowed is not None and str(index) not in allowed:
        uuids = tuple(name for name in allowed if not name.isdigit())
        devices = [device for device in devices if device.id.startswith(uuids) or card.id.startswith(uuids)]
    if not devices:
        return
    if not card.supports_cuda(12):
        needs = "jax needs driver 525 and compute capability 5.2, or newer"
        survey.warnings.append(f"{card.model} has driver {card.driver} and capability {card.capability}; {needs}.")
    survey.devices += devices
    with _unless_unsupported(nvml):
        if nvml.nvmlDeviceGetTotalEccErrors(handle, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC):
            survey.faults.append(f"GPU {index} ({card.id}) has uncorrected memory errors. Reset it.")
