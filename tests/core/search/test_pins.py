"""Every pin is a valid requirement that admits the good release and keeps out the bad one."""

import random

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from jaxwatch_core.model.culprit import Culprit, Proof
from jaxwatch_core.model.releases import Release
from jaxwatch_core.search.explain.merge import merged
from jaxwatch_core.search.explain.pins import joined, pin_for

PROOF = Proof(good_job=1, bad_job=2)


def culprit(good, bad, **fields):
    usual = {"project": "app", "suite": "unit", "package": "lib", "tests": ("test_a",), "error": "", "symptom": ""}
    return Culprit(last_good=good, first_bad=bad, proof=PROOF, **usual | fields)


def admits(pin, version):
    return Requirement(pin).specifier.contains(version, prereleases=True)


def some_version(chance):
    parts = (["", "", "", "1!"], ["1.1", "1.2", "1.2.0", "1.2.1"], ["", "", "a1", "rc1"], ["", "", ".post1", ".post2"])
    return "".join(map(chance.choice, (*parts, ["", "", ".dev1", ".dev2"], ["", "", "+cpu", "+cuda12", "+1"])))


@pytest.mark.parametrize(
    ("good", "bad", "pin"),
    [
        ("1.1", "1.2", "lib<1.2"),
        ("1.1+cpu", "1.2+cpu", "lib<1.2"),
        ("1.2+a", "1.2+b", "lib<=1.2,!=1.2+b"),
        ("1.2", "1.2.post1", "lib<1.2.post1"),
        ("1.2rc1", "1.2", "lib<=1.2rc1"),
        ("1.1+cpu", "1.2.dev5", "lib<=1.1"),
        ("2.0", "1!0.1", "lib<1!0.1"),
        ("1.2+cpu", "1.1+cpu", "lib>=1.2"),
        ("1.2+cpu", "1.2", "lib==1.2+cpu"),
        (None, "1.2", None),
        ("1.1", None, None),
        ("1.1", "git:0123456789", None),
    ],
)
def test_known_pins(good, bad, pin):
    assert pin_for(culprit(good, bad), ()) == pin


def test_a_pin_separates_any_two_versions():
    chance = random.Random(0)
    for _ in range(3000):
        by_number = {Version(version): version for version in (some_version(chance) for _ in range(8))}
        versions = [by_number[number] for number in sorted(by_number)]
        good, bad = chance.sample(versions, 2)
        fixed = chance.choice([None, *versions[versions.index(bad) + 1 :]])
        found = culprit(good, bad, fixed_in=fixed, range=chance.choice([(), ("untestable",)]))
        pin = pin_for(found, [Release(version=version) for version in versions])
        assert admits(pin, good), (good, bad, fixed, pin)
        assert not admits(pin, bad), (good, bad, fixed, pin)


def test_joined_pins_admit_just_what_both_do():
    chance = random.Random(1)
    for _ in range(1000):
        good, *others = (some_version(chance) for _ in range(12))
        pins = [pin_for(culprit(good, bad), ()) for bad in others[:2] if Version(bad) != Version(good)]
        if len(pins) == 2:
            for version in (good, *others):
                assert admits(joined(*pins), version) == all(admits(pin, version) for pin in pins), (pins, version)


@pytest.mark.parametrize(
    ("pins", "fixes", "expected"),
    [
        (("lib<1.2", "lib<=1.0"), (None, None), ("lib<=1.0", None)),
        (("lib!=1.2", "lib<1.2"), ("1.3", None), ("lib<1.2", None)),
        (("lib!=1.2", "lib!=1.2,!=1.3"), ("1.3", "1.4"), ("lib!=1.2,!=1.3", "1.4")),
    ],
)
def test_a_merged_culprit_has_a_pin_and_a_fix_that_hold_for_every_cell(pins, fixes, expected):
    found = [culprit("1.1", "1.2", pin=pin, fixed_in=fix) for pin, fix in zip(pins, fixes, strict=True)]
    for order in (found, found[::-1]):
        assert [(both.pin, both.fixed_in) for both in merged(order)] == [expected]
