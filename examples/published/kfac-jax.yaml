projects:
  kfac-jax:
    source: pypi:kfac-jax==0.0.8
    extras: [tests]
    matrix:
      packages:
        jax: [0.9.0, latest]
    suites:
      utils: {pytest: tests/test_utils.py}
