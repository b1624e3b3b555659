"""The names and versions that are read out of errors and warnings."""

import pytest

from jaxwatch_core.model import mentions


@pytest.mark.parametrize(
    ("message", "attributes"),
    [
        ("module 'jax' has no attribute 'tree_map'", [("jax", "tree_map")]),
        ("cannot import name 'linear_util' from 'jax'", [("jax", "linear_util")]),
        ("jax.random.KeyArray was removed in JAX v0.4.24", [("jax.random", "KeyArray")]),
        ("'Array' object has no attribute 'device_buffer'", []),
    ],
)
def test_names_that_a_module_lacks(message, attributes):
    assert mentions.missing_attributes(message) == attributes


def test_a_module_that_is_missing():
    assert mentions.missing_module("No module named 'jax.experimental.maps'") == "jax.experimental.maps"
    assert mentions.missing_module("module 'jax' has no attribute 'maps'") is None


@pytest.mark.parametrize(
    ("message", "name"),
    [
        ("'Array' object has no attribute 'device_buffer'", "device_buffer"),
        ("clip() got an unexpected keyword argument 'a_min'", "a_min"),
        ("Unrecognized config option: jax_array", "jax_array"),
    ],
)
def test_names_without_a_module(message, name):
    assert mentions.bare_names(message) == [name]


def test_a_version_is_announced_only_as_the_time_of_a_change():
    message = "The tolerance 0.5 is ignored. It was removed in JAX v0.6.0"
    assert mentions.mentioned_versions(message) == ["0.5", "0.6.0"]
    assert mentions.announced_versions(message) == ["0.6.0"]


def test_a_module_may_name_its_package():
    assert "ml-dtypes" in mentions.possible_packages("JAX requires ml_dtypes version 0.5 or newer")
