projects:
  flax:
    source: pypi:flax==0.10.6
    requirements: []  # these tests need nothing of its large `testing` extra
    matrix:
      packages:
        jax: [floor, latest]
    suites:
      core: {pytest: tests/struct_test.py tests/core/core_lift_test.py}
