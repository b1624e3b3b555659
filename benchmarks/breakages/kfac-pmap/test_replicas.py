import jax
import numpy as np
from kfac_jax import utils


def test_a_broadcast_array_feeds_a_pmap_with_its_own_axis_name():
    devices = jax.local_device_count()
    total = jax.pmap(lambda value: jax.lax.psum(value, "batch"), axis_name="batch")
    replicated = utils.broadcast_all_local_devices(jax.numpy.full((devices, 2), 3.0))
    np.testing.assert_array_equal(total(replicated), np.full((devices, 2), 3.0 * devices))
