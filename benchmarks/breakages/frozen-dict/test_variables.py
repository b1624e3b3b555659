import flax.linen as nn
import jax


def embedding_variables():
    return nn.Embed(num_embeddings=5, features=2).init(jax.random.PRNGKey(1), jax.numpy.arange(3))


def test_the_table_has_a_row_per_token():
    assert embedding_variables()["params"]["embedding"].shape == (5, 2)


def test_pop_returns_the_rest_and_the_collection():
    rest, params = embedding_variables().pop("params")
    assert (len(rest), params["embedding"].shape) == (0, (5, 2))
