"""Accelerators: which match a request, which go together, and what jax needs for them."""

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
    joined = re.sub(r"[^a-z0-9]", "", model.lower())
    return _ALIASES.get(joined, joined)


def is_model(wanted: str, model: str) -> bool:
    """Whole words of the name, so that a10 is not an A100, and rtx4090 is an RTX 4090."""
    words = re.findall(r"[a-z0-9]+", model.lower())
    runs = {"".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1)}
    return short_model(wanted) in runs or runs.issuperset(re.findall(r"[a-z0-9]+", wanted.lower()))


def groups_for(accelerator: Accelerator, devices: Sequence[Device], cuda: int | None = None) -> list[list[Device]]:
    """Pools of like devices, from any one of which a job can take its count."""
    fitting = [
        device
        for device in devices
        if device.kind == accelerator.kind
        and (not accelerator.model or is_model(accelerator.model, device.model))
        and (device.kind != "gpu" or device.supports_cuda(cuda or 12))
        and not (accelerator.count > 1 and device.id.startswith("MIG-"))  # a process can use only one
    ]
    size = accelerator.count
    if accelerator.kind == "tpu":
        # A slice is a block of neighbouring chips.
        blocks = [[chip for chip in fitting if int(chip.id) // size == block] for block in range(len(devices) + 8)]
        return [block for block in blocks if len(block) == size and size in _TPU_BOUNDS]
    pools = [
        [device for device in fitting if device.model == model] for model in dict.fromkeys(d.model for d in fitting)
    ]
    return [pool for pool in pools if len(pool) >= size]


def cuda_in(packages: Collection[str]) -> int | None:
    return next((major for major in _CUDA_NEEDS if f"jax-cuda{major}-plugin" in packages), None)


class JaxExtra(Model):
    name: str
    find_links: tuple[str, ...] = ()


def jax_extra(kind: str, version: str, devices: Sequence[Device], forced: int | None) -> JaxExtra:
    """jax only warns of an extra that it lacks, and then installs for the CPU. So each release gets one that it has."""
    release = parse_version(version).release
    if kind == "tpu":
        return JaxExtra(name="tpu", find_links=(f"{_ARCHIVE}/libtpu_releases.html",) * (release < (0, 5, 3)))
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
    """Shows a job these devices and no others. With `renumbered`, it can see no other chips anyway."""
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
