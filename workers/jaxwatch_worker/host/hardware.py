"""Finds this host's GPUs and TPUs, and tells when one has gone wrong. Nothing here uses the network."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxwatch_core.model.devices import Device

_GOOGLE_VENDOR_ID = "0x1ae0"
# By PCI device id. The vendor id is not enough, since Google's network cards and disks have it too.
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
_TPUS_WITHOUT_VFIO = ("v3", "plc", "v4")


@dataclass
class Survey:
    """What one look at the host's accelerators found."""

    devices: list[Device] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # broken devices, which take a worker out of service
    warnings: list[str] = field(default_factory=list)  # why a device cannot be used, for `jaxwatch doctor`

    def describe_missing(self, expected: Iterable[Device]) -> list[str]:
        """Returns a sentence for each of the expected devices that this survey did not find."""
        return [f"{device.kind.upper()} {device.id} has gone." for device in expected if device not in self.devices]


@dataclass(frozen=True)
class Hardware:
    """The host's accelerators."""

    root: Path = Path("/")  # holds sys and dev

    def survey(self) -> Survey:
        """Looks at the GPUs and TPUs that this process may use, as they are now."""
        survey = Survey()
        _add_gpus(survey)
        self._add_tpus(survey)
        return survey

    def tpu_chips(self) -> list[tuple[Path, str]]:
        """Returns the PCI folder and the model of every TPU chip on the host, whoever may use it."""
        chips = []
        for pci_folder in sorted(self.root.glob("sys/bus/pci/devices/*")):
            with suppress(OSError):
                vendor_id = (pci_folder / "vendor").read_text(encoding="ascii").strip()
                device_id = (pci_folder / "device").read_text(encoding="ascii").strip()
                if vendor_id == _GOOGLE_VENDOR_ID and device_id in _TPU_MODELS:
                    chips.append((pci_folder, _TPU_MODELS[device_id]))
        return chips

    def _add_tpus(self, survey: Survey) -> None:
        allowed = os.environ.get("TPU_VISIBLE_CHIPS")
        for number, (pci_folder, model) in enumerate(self.tpu_chips()):
            if allowed is not None and str(number) not in allowed.split(","):
                continue
            nodes = _tpu_nodes(pci_folder, model, number)
            if all(os.access(self.root / node.lstrip("/"), os.R_OK | os.W_OK) for node in nodes):
                survey.devices.append(Device(kind="tpu", id=str(number), model=model, nodes=nodes))
            else:
                survey.warnings.append(f"TPU chip {number} ({model}) needs read and write access to {nodes[0]}.")


def _tpu_nodes(pci_folder: Path, model: str, number: int) -> tuple[str, ...]:
    """Returns the files in /dev that a process must open to use a TPU chip."""
    iommu_group = pci_folder / "iommu_group"
    if model not in _TPUS_WITHOUT_VFIO and iommu_group.exists():
        return (f"/dev/vfio/{iommu_group.resolve().name}", "/dev/vfio/vfio")
    name = next((node.name for node in pci_folder.glob("accel/accel*")), f"accel{number}")
    return (f"/dev/{name}",)


def _add_gpus(survey: Survey) -> None:
    """Adds the GPUs that NVIDIA's management library (NVML) lists. A host without that library has none."""
    import pynvml as nvml

    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        if not isinstance(error, nvml.NVMLError_LibraryNotFound):
            survey.warnings.append(f"NVIDIA's driver does not answer ({error}). Load it, or reboot after an upgrade.")
        return
    try:
        allowed = _allowed_gpus()
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                _add_gpu(nvml, index, allowed, survey)
            except nvml.NVMLError_NoPermission:
                continue  # the cluster has given this GPU to someone else
            except nvml.NVMLError as error:
                if allowed is None or str(index) in allowed:
                    survey.faults.append(f"GPU {index} does not answer: {error}.")
    except nvml.NVMLError as error:
        survey.faults.append(f"NVIDIA's driver failed: {error}.")
    finally:
        nvml.nvmlShutdown()


def _allowed_gpus() -> list[str] | None:
    """Returns the indexes and UUIDs to which whoever started the worker, such as Slurm, limits it. None means all."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if visible is None else re.findall(r"[^,\s]+", visible)


def _add_gpu(nvml: Any, index: int, allowed: list[str] | None, survey: Survey) -> None:
    """Adds one GPU or its MIG instances to the survey, unless the worker may not use them or jax cannot."""
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    card = Device(
        kind="gpu",
        id=nvml.nvmlDeviceGetUUID(handle),
        model=nvml.nvmlDeviceGetName(handle),
        driver=nvml.nvmlSystemGetDriverVersion(),
        capability=major + minor / 10,
    )
    devices = _devices_of_card(nvml, handle, card)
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


def _devices_of_card(nvml: Any, handle: Any, card: Device) -> list[Device]:
    """Returns the card itself, or its instances if MIG has split it."""
    devices = [card]
    with _unless_unsupported(nvml):
        if nvml.nvmlDeviceGetMigMode(handle)[0]:
            devices = []
            for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
                with suppress(nvml.NVMLError_NotFound):
                    instance = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
                    uuid, model = nvml.nvmlDeviceGetUUID(instance), nvml.nvmlDeviceGetName(instance)
                    devices.append(card.but(id=uuid, model=model))
    return devices


@contextmanager
def _unless_unsupported(nvml: Any) -> Iterator[None]:
    """Skips the rest of a block at an NVML call that an older driver or a smaller card does not answer."""
    with suppress(nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound, nvml.NVMLError_NoPermission):
        yield
