import equinox
import jax


def test_a_converted_closure_may_capture_a_tracer():
    def add_to_itself(value):
        converted = equinox.filter_closure_convert(lambda other: value + other, value)
        return converted(value)

    assert jax.jit(add_to_itself)(jax.numpy.float32(2)) == 4
