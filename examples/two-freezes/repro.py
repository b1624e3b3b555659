"""Worked before an upgrade, and fails after it."""

import flax.linen as nn
import jax
import jax.numpy as jnp

variables = nn.Dense(4, use_bias=False).init(jax.random.PRNGKey(0), jnp.ones((1, 3)))
others, params = variables.pop("params")
print(sorted(params))
