projects:
  numpyro:
    source: pypi:numpyro==0.19.0
    extras: [test]
    matrix:
      packages:
        jax: [0.8.0, latest]
    suites:
      optimizers: {pytest: test/test_optimizers.py -k "Adam or SGD"}
