projects:
  flax:
    source: pypi:flax==0.10.6  # without its `testing` extra, which brings TensorFlow and PyTorch
    matrix:
      packages:
        jax: [floor, latest]
    suites:
      core: {pytest: tests/struct_test.py tests/core/core_lift_test.py}
