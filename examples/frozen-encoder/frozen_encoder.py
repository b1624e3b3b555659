"""An encoder whose trainable parameters are kept apart from its other variables."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class Encoder(nn.Module):
    features: int

    @nn.compact
    def __call__(self, inputs):
        return nn.Dense(self.features, use_bias=False, name="projection")(inputs)


def initial_variables(encoder, width):
    return encoder.init(jax.random.PRNGKey(0), jnp.ones((1, width)))


def trainable(variables):
    others, params = variables.pop("params")  # a FrozenDict returns the rest as well
    return params, others


def shapes(params):
    return jax.tree_map(jnp.shape, params)
