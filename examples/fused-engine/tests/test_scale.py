import fused_engine
import jax
import numpy as np


def test_scale():
    assert fused_engine.scale(np.float32([1, 2]), 3).tolist() == [3, 6]


def test_the_extension_was_built_for_this_jax():
    assert fused_engine.built_for == jax.__version__
