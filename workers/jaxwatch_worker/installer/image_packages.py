"""Handles an image that brings its own jax. The resolver must build on the image's packages, and replace none."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path

from jaxwatch_core.model.upstreams import release_group
from jaxwatch_worker.installer.interpreters import Interpreter


def packages_from_image(interpreter: Interpreter, chosen: Collection[str]) -> dict[str, str]:
    """Returns the versions of the image's packages that an environment uses as they are.

    `chosen` are the packages whose versions the cell chooses, and those are left out. An environment uses nothing of
    an image that has no jax, or if the cell chooses a jax of its own.
    """
    if "jax" not in interpreter.distributions or any(release_group(name) == "jax" for name in chosen):
        return {}
    return {name: version for name, version in interpreter.distributions.items() if name not in (*chosen, "pip")}


def write_placeholder_wheels(versions: Mapping[str, str], folder: Path) -> None:
    """Writes an empty wheel of each package for the resolver to find, since an image's versions may be on no index."""
    for name, version in versions.items():
        stem = f"{name.replace('-', '_')}-{version}"
        with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
