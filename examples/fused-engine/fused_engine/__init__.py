"""One custom kernel, which calls XLA's FFI through `jax.extend.ffi`. jax 0.7.0 removed that name."""

import os

import jax
import jax.extend
import numpy as np

from fused_engine import _kernels

built_for = _kernels.built_for
jax.ffi.register_ffi_target("fused_scale", _kernels.scale)


def scale(x, factor):
    if os.environ.get("FUSED_KERNELS") == "0":
        return x * factor
    call = jax.extend.ffi.ffi_call("fused_scale", jax.ShapeDtypeStruct(x.shape, x.dtype))
    return call(x, factor=np.float32(factor))
