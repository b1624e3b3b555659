# Shaped like TransformerEngine: an extension compiled against each cell's jax, and a suite in bash. Needs a C++ compiler.
projects:
  fused-engine:
    source: .
    install: {isolated: false}
    matrix:
      packages:
        jax: [0.6.2, 0.7.0]
    suites:
      qa: {run: bash qa/test.sh}
