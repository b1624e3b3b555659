# The latest release of twenty packages that are built on JAX. To see which of them the newest jax breaks:
#
#     jaxwatch scan examples/ecosystem.yaml --against jax
projects:
  blackjax: {source: "pypi:blackjax"}
  chex: {source: "pypi:chex"}
  clu: {source: "pypi:clu"}
  diffrax: {source: "pypi:diffrax"}
  distrax: {source: "pypi:distrax"}
  dm-haiku: {source: "pypi:dm-haiku"}
  equinox: {source: "pypi:equinox"}
  flashbax: {source: "pypi:flashbax"}
  flax: {source: "pypi:flax"}
  jaxlie: {source: "pypi:jaxlie"}
  jaxopt: {source: "pypi:jaxopt"}
  jmp: {source: "pypi:jmp"}
  jraph: {source: "pypi:jraph"}
  kfac-jax: {source: "pypi:kfac-jax"}
  lineax: {source: "pypi:lineax"}
  numpyro: {source: "pypi:numpyro"}
  optax: {source: "pypi:optax"}
  optimistix: {source: "pypi:optimistix"}
  ott-jax: {source: "pypi:ott-jax"}
  rlax: {source: "pypi:rlax"}
