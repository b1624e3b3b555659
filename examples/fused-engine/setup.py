import jax
from setuptools import Extension, setup

kernels = Extension(
    "fused_engine._kernels",
    ["csrc/kernels.cc"],
    include_dirs=[jax.ffi.include_dir()],
    define_macros=[("JAX_VERSION", f'"{jax.__version__}"')],
    extra_compile_args=["-std=c++17", "-O0", "-g0", "-w"],
)
setup(ext_modules=[kernels])
