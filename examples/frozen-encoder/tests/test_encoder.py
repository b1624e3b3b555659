import jax.numpy as jnp
from frozen_encoder import Encoder, initial_variables, shapes, trainable


def test_output_has_the_encoders_features():
    encoder = Encoder(features=4)
    assert encoder.apply(initial_variables(encoder, 3), jnp.ones((2, 3))).shape == (2, 4)


def test_parameters_are_split_from_the_rest():
    params, others = trainable(initial_variables(Encoder(features=4), 3))
    assert shapes(params)["projection"]["kernel"] == (3, 4)
    assert not others
