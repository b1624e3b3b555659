"""Prints the fields of the worker's `Interpreter` for the Python that runs this, as JSON."""

import importlib.util
import json
import os
import platform
import sys
import sysconfig
from pathlib import Path

ensurepip = importlib.util.find_spec("ensurepip")
wheel_folders = [Path(ensurepip.origin).parent / "_bundled"] if ensurepip and ensurepip.origin else []
wheel_folders.append(Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or os.devnull))
markers = {
    "implementation_name": sys.implementation.name,
    "implementation_version": ".".join(map(str, sys.implementation.version[:3])),
    "os_name": os.name,
    "platform_machine": platform.machine(),
    "platform_python_implementation": platform.python_implementation(),
    "platform_system": platform.system(),
    "python_full_version": platform.python_version(),
    "python_version": ".".join(platform.python_version_tuple()[:2]),
    "sys_platform": sys.platform,
}
description: "dict[str, object]" = {
    "executable": os.path.realpath(sys.executable),
    "build": f"{sys.version} {sysconfig.get_config_var('SOABI')}",
    "markers": markers,
    "pip_wheel": next((str(wheel) for folder in wheel_folders for wheel in folder.glob("pip-*.whl")), None),
}
if "--distributions" in sys.argv:
    from importlib import metadata

    versions: "dict[str, str]" = {}
    for distribution in metadata.distributions():
        name, version = distribution.metadata["Name"], distribution.version
        if name and version:
            versions.setdefault(name, version)  # the first on the path wins
    description["distributions"] = versions
    description["sites"] = [folder for folder in sys.path if folder.endswith("-packages")]
print(json.dumps(description))
