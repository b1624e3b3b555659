"""Matches GPUs and TPUs to the accelerator that a cell asks for, and says what jax needs to use them."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

from jaxwatch_core.model.base import Model
from jaxwatch_core.model.recipe import Accelerator
from jaxwatch_core.model.releases import parse_version
from jaxwatch_core.model.requirements import Uninstallable

_ALIASES = {"v5litepod": "v5e", "v5lite": "v5e", "trillium": "v6e", "v7x": "7x", "tpu7x": "7x", "ironwood": "7x"}
# For each CUDA: the lowest driver and compute capability that jax's wheels support.
_CUDA_NEEDS = {12: (525, 5.2), 13: (580, 7.5)}
_TPU_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1", 8: "2,4,1"}
_ARCHIVE = "https://storage.googleapis.com/jax-releases"


class Device(Model):
    """One GPU, MIG instance or TPU chip of a worker."""

    kind: Literal["gpu", "tpu"]
    id: str  # a GPU's or MIG instance's UUID, or a TPU chip's number
    model: str
    driver: str = ""
    capability: float = 0
    nodes: tuple[str, ...] = ()  # of a TPU chip, under /dev

    def supports_cuda(self, major: int) -> bool:
        driver, capability = _CUDA_NEEDS[major]
        return int(self.driver.partition(".")[0] or 0) >= driver and self.capability >= capability


def short_model(model: str) -> str:
    """Returns the usual short name of a model: `v5e` for `v5 lite`, and `h100` for `H-100`."""
    joined = re.sub(r"[^a-z0-9]", "", model.lower())
    return _ALIASES.get(joined, joined)


def is_model(wanted: str, model: str) -> bool:
    """Whether a device's model is the one that a cell asks for.

    Only whole words of the name match, so `a10` is not an A100, while `rtx4090` is an RTX 4090.
    """
    words = re.findall(r"[a-z0-9]+", model.lower())
    runs = {"".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1)}
    return short_model(wanted) in runs or runs.issuperset(re.findall(r"[a-z0-9]+", wanted.lower()))


def groups_for(accelerator: Accelerator, devices: Sequence[Device], cuda: int | None = None) -> list[list[Device]]:
    """Returns the groups of devices from any one of which a job can take all that it needs.

    A group is all the GPUs of one model, or one slice of a TPU: a block of neighbouring chips.
    """
    fitting = [device for device in devices if _fits(device, accelerator, cuda)]
    size = accelerator.count
    if accelerator.kind == "tpu" and size not in _TPU_BOUNDS:
        return []
    groups: dict[int | str, list[Device]] = {}
    for device in fitting:
        group = int(device.id) // size if accelerator.kind == "tpu" else device.model
        groups.setdefault(group, []).append(device)
    return [group for group in groups.values() if len(group) >= size]


def _fits(device: Device, accelerator: Accelerator, cuda: int | None) -> bool:
    if device.kind != accelerator.kind:
        return False
    if accelerator.model and not is_model(accelerator.model, device.model):
        return False
    if device.kind == "gpu" and not device.supports_cuda(cuda or 12):
        return False
    # A process can use only one MIG instance.
    return accelerator.count == 1 or not device.id.startswith("MIG-")


def cuda_in(packages: Collection[str]) -> int | None:
    """Returns the major version of CUDA that a lock's jax plugin is for, or None if it has no plugin."""
    return next((major for major in _CUDA_NEEDS if f"jax-cuda{major}-plugin" in packages), None)


class JaxExtra(Model):
    """An extra of jax, such as `cuda12`, with the pages from which its packages come if the index lacks them."""

    name: str
    find_links: tuple[str, ...] = ()


def jax_extra(kind: str, version: str, devices: Sequence[Device], forced: int | None) -> JaxExtra:
    """Picks the extra that makes this release of jax run on the devices. `forced` is the matrix's `cuda`.

    Installers only warn of an extra that a release lacks, and then install for the CPU. So each release must get an
    extra that it has.
    """
    release = parse_version(version).release
    if kind == "tpu":
        if release < (0, 5, 3):
            return JaxExtra(name="tpu", find_links=(f"{_ARCHIVE}/libtpu_releases.html",))
        return JaxExtra(name="tpu")
    has_13 = release >= (0, 7, 2)
    if forced == 13 and not has_13:
        raise Uninstallable(f"jax {version} has no build for CUDA 13, which begins with 0.7.2.")
    if forced == 13 or (not forced and has_13 and all(device.supports_cuda(13) for device in devices)):
        return JaxExtra(name="cuda13")
    if release >= (0, 4, 22):
        return JaxExtra(name="cuda12")
    if release >= (0, 4, 7):
        return JaxExtra(name="cuda12_pip", find_links=(f"{_ARCHIVE}/jax_cuda_releases.html",))
    raise Uninstallable(f"jax {version} has no build for CUDA 12, which begins with 0.4.7.")


def device_variables(devices: Sequence[Device], chips_on_host: int = 0, renumbered: bool = False) -> dict[str, str]:
    """Returns the variables that show a test process these devices and no others.

    `renumbered` is for a container, which sees only its own TPU chips, and counts them from 0.
    """
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(device.id for device in devices if device.kind == "gpu")}
    if not devices or devices[0].kind == "gpu" or len(devices) == chips_on_host:
        return gpus
    chips = map(str, range(len(devices))) if renumbered else (device.id for device in devices)
    bounds = _TPU_BOUNDS[len(devices)]
    return gpus | {
        "TPU_VISIBLE_CHIPS": ",".join(chips),
        "TPU_PROCESS_BOUNDS": "1,1,1",
        "TPU_CHIPS_PER_PROCESS_BOUNDS": bounds,
        # Older libtpu knows these names only.
        "TPU_HOST_BOUNDS": "1,1,1",
        "TPU_CHIPS_PER_HOST_BOUNDS": bounds,
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "true",
    }
