"""Prints what the worker must know about the interpreter that runs this."""

import importlib.util
import json
import os
import platform
import sys
import sysconfig
from pathlib import Path

ensurepip = importlib.util.find_spec("ensurepip")
folders = [Path(ensurepip.origin).parent / "_bundled"] if ensurepip and ensurepip.origin else []
folders.append(Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or os.devnull))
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
    "pip_wheel": next((str(wheel) for folder in folders for wheel in folder.glob("pip-*.whl")), None),
}
if "--distributions" in sys.argv:
    from importlib import metadata

    # In reverse, so that the first on the path wins.
    installed = [(one.metadata["Name"], one.version) for one in metadata.distributions()][::-1]
    description["distributions"] = {name: version for name, version in installed if name and version}
    description["sites"] = [folder for folder in sys.path if folder.endswith("-packages")]
print(json.dumps(description))
