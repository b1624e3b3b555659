import jax
import numpy as np
from kfac_jax import utils


def test_one_replica_can_be_mapped_over_the_devices_again():
    devices = jax.local_device_count()
    total = jax.pmap(lambda value: jax.lax.psum(value, "batch"), axis_name="batch")
    replica = utils.get_first(utils.broadcast_all_local_devices(jax.numpy.full((devices, devices), 3.0)))
    np.testing.assert_array_equal(total(replica), np.full(devices, 3.0 * devices))
