"""Which requirements ask for one exact version."""

import pytest
from packaging.specifiers import SpecifierSet

from jaxwatch_core.model.requirements import exact_version
from jaxwatch_core.views.request_to_spec import pins_in
from jaxwatch_core.views.requests import SuiteOverrides


@pytest.mark.parametrize(
    ("specifier", "version"),
    [
        ("==0.4.30", "0.4.30"),
        ("===0.4.30", "0.4.30"),
        (">=0.4,==0.4.30", "0.4.30"),
        ("==0.4.*", None),
        ("~=0.4.30", None),
        ("!=0.4.30", None),
        ("", None),
    ],
)
def test_exact_version(specifier, version):
    assert exact_version(SpecifierSet(specifier)) == version


@pytest.mark.parametrize(
    ("line", "pins"),
    [
        ("jax==0.4.30", {"jax": ("0.4.30",)}),
        ("jax===0.4.30", {"jax": ("0.4.30",)}),
        ("jax===latest", {}),
        ("jax==0.4.*", {}),
        ("flax==0.8.0", {}),
    ],
)
def test_only_an_exact_version_of_jax_given_to_bisect_is_a_pin(line, pins):
    assert pins_in(SuiteOverrides(requirements=(line,))) == pins
