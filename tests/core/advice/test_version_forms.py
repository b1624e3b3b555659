"""Advised requirements are valid, and mean what they say, whatever form the versions have."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

from jaxwatch_core.advice.bounds.faults import loose_bounds, needless_caps
from jaxwatch_core.advice.bounds.recommend import Bounds
from jaxwatch_core.advice.bounds.summary import summarize_bounds
from jaxwatch_core.advice.probe_results import PackageResults, TriedRelease

VERSIONS = "1.0 1.1.dev0 1.1rc1 1.1 1.1+cpu 1.1+cuda 1.1.post1 1.2+cpu 1.2+cuda 2.0 1!0.1 1!0.2+cpu 1!1.0".split()  # noqa: SIM905
DECLARED = ["", ">=1.0", "==1.2+cpu", "===1.1", "===odd", "~=1!0.1", "==1!0.*", "!=1.1+cpu", ">1.1,<1!1", "~=1.1rc1"]


def bounds_of(passes, declared):
    versions = sorted(passes, key=Version)
    tried = [TriedRelease(version=version, passes=passes[version], job=1) for version in versions]
    return Bounds([PackageResults(package="lib", row="row", releases=versions, tried=tried)], declared)


@pytest.mark.parametrize(
    ("passes", "declared", "requirement"),
    [
        ({"1.1+cpu": True, "1.2+cpu": False}, "", ">=1.1,<1.2"),
        ({"1.1+cpu": False, "1.2+cpu": True}, ">=1", ">=1.2"),
        ({"1.2+cpu": True, "1.2+cuda": False}, "", ">=1.2,!=1.2+cuda,<=1.2"),
        ({"1.2+cpu": False, "1.2+cuda": True}, "", ">=1.2,!=1.2+cpu"),
        ({"1.1": True, "1.2": False, "1.2+cpu": True}, ">=1", ">=1,<1.2"),
        ({"1.1rc1": True, "1.1": False}, "", ">=1.1rc1,<=1.1rc1"),
        ({"1.1": True, "1.1.post1": False}, "", ">=1.1,<1.1.post1"),
        ({"1!2.0": True, "1!2.1": True, "1!3.0": False}, "~=1!2.0", ">=1!2.0,<1!3"),
        ({"1.2+cpu": True, "1.3+cpu": False}, "==1.2+cpu", ">=1.2,<=1.2"),
    ],
)
def test_requirement(passes, declared, requirement):
    assert bounds_of(passes, declared).requirement == requirement


@settings(max_examples=300, deadline=None)
@given(st.dictionaries(st.sampled_from(VERSIONS), st.booleans(), min_size=1), st.sampled_from(DECLARED))
def test_a_requirement_is_valid_and_lets_in_passes_and_no_failure(passes, declared):
    bounds = bounds_of(passes, declared)
    findings = [*loose_bounds(bounds), *needless_caps(bounds), summarize_bounds(bounds)]
    for specifier in filter(None, (bounds.requirement, bounds.tested)):
        let_in = list(Requirement(f"lib{specifier}").specifier.filter(passes, prereleases=True))
        assert let_in
        assert all(passes[version] for version in let_in)
    for finding in findings:
        if cap := finding.title.partition("cap it at ")[2]:
            assert not Requirement(f"lib{cap}").specifier.contains(finding.title.split()[1], prereleases=True)
