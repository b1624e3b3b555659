projects:
  optax:
    source: pypi:optax==0.2.5
    extras: [test]
    matrix:
      packages:
        jax: [0.6.2, latest]
    suites:
      utils: {pytest: optax/_src/utils_test.py optax/_src/base_test.py}
