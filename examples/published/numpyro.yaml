projects:
  numpyro:
    source: pypi:numpyro==0.19.0
    extras: [test]
    matrix:
      packages:
        jax: [0.9.2, latest]
    suites:
      handlers: {pytest: test/test_handlers.py -k "substitute or condition or block"}
