# yaml-language-server: $schema=matrix.schema.json
# The demo that `make run` starts: two breakages that really happened.
projects:
  frozen-encoder:
    source: examples/frozen-encoder
    matrix:
      python: "3.11"
      packages:
        jax: 0.4.20
        flax: [0.6.11, 0.7.0, 0.7.2, 0.7.5]

  jraph:
    source: pypi:jraph==0.0.6.dev0
    requirements: absl-py
    matrix:
      python: "3.11"
      packages:
        jax: [0.5.0, 0.6.2]
    suites:
      utils:
        pytest: jraph/_src/utils_test.py -k "segment_sum or node_padding_mask or zero_padding_values0"
