"""Which distribution an import stands for."""

import pytest

from jaxwatch_core.model.import_names import distribution_for, is_standard


@pytest.mark.parametrize(
    ("module", "distribution"),
    [
        ("jax.numpy", "jax"),
        ("ml_collections.config_dict", "ml-collections"),
        ("haiku", "dm-haiku"),
        ("sklearn.datasets.load_iris", "scikit-learn"),
        ("orbax.checkpoint", "orbax-checkpoint"),
        ("orbax.export.ExportManager", "orbax-export"),
        ("google.protobuf.message", "protobuf"),
        ("google.cloud.storage.Client", "google-cloud-storage"),
    ],
)
def test_the_distribution_of_a_module(module, distribution):
    assert distribution_for(module) == distribution


def test_the_standard_library_is_that_of_any_python():
    assert all(map(is_standard, ["os.path", "__future__", "distutils.version", "tomllib", "annotationlib"]))
    assert not is_standard("jax")
