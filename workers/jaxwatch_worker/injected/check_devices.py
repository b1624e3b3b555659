"""Prints, as JSON, the platforms on which jax computes, or the error that stops it.

It is a process of its own, which exits before the tests start, since a TPU has one owner at a time.
"""

import importlib
import importlib.util
import json


def check() -> "dict[str, object]":
    if importlib.util.find_spec("jax") is None:
        return {"error": "the environment has no jax"}
    jax = importlib.import_module("jax")  # a failure here is the suite's to report
    try:
        devices = jax.local_devices()
        for device in devices:
            (jax.device_put(1.0, device) + 1).block_until_ready()
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    return {"platforms": [device.platform for device in devices]}


print("\n" + json.dumps(check()))
