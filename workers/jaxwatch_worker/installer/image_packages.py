"""An image that brings its own jax: the resolver must build on that, and replace none of it."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path

from jaxwatch_core.model.upstreams import release_group
from jaxwatch_worker.installer.interpreters import Interpreter


def provided_by(interpreter: Interpreter, pinned: Collection[str]) -> dict[str, str]:
    """All that the image holds beside its jax, unless the cell asks for a jax of its own."""
    if "jax" not in interpreter.distributions or any(release_group(name) == "jax" for name in pinned):
        return {}
    return {name: version for name, version in interpreter.distributions.items() if name not in (*pinned, "pip")}


def write_stand_ins(provided: Mapping[str, str], folder: Path) -> Path:
    """Empty wheels, for the resolver alone: the image's versions may be on no index."""
    for name, version in provided.items():
        stem = f"{name.replace('-', '_')}-{version}"
        with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    return folder
