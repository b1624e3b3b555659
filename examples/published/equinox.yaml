projects:
  equinox:
    source: https://github.com/patrick-kidger/equinox  # its sdist has no tests
    ref: v0.13.0
    requirements: [-r tests/requirements.txt]
    matrix:
      packages:
        jax: [floor, latest]
    suites:
      transforms: {pytest: tests/test_make_jaxpr.py tests/test_nontraceable.py tests/test_misc.py}
