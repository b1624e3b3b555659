"""Which differences between two outputs of a script count as a change."""

import pytest

from jaxwatch_core.model.script import ChangedLine, SameOutput
from jaxwatch_core.scripts.same_output import Comparison, expected_from, has_a_steady_result


def changes(good_runs, output, tolerance=None):
    runs = (good_runs, good_runs) if isinstance(good_runs, str) else good_runs
    comparison = Comparison(expected_from(runs, tolerance), SameOutput(tolerance=tolerance), {})
    return [difference.shown for difference in comparison.differences(output)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("loss 0.12345678", "loss 0.12345684"),
        ("loss 0.1234", "loss 0.1235"),
        ("error 1.1920929e-07", "error 2.3841858e-07"),
        ("error 0.0", "error -8.742278e-08"),
        ("[1.0000000e+00 3.1e-08]", "[1.0000000e+00 4.7e-08]"),
        ("[1. 0.]", "[ 1.0000001e+00 -2.9802322e-08]"),
        ("nan inf -inf", "NaN inf -inf"),
        ("DeviceArray([1., 2.], dtype=float32)", "Array([1., 2.], dtype=float32, weak_type=True)"),
        ("(0.5, True)", "(np.float64(0.5), np.True_)"),
        ("array([0, ..., 9999])", "array([0, ..., 9999], shape=(10000,))"),
        ("Array([1., 2.,\n       3.], dtype=float32)", "Array([1., 2., 3.],\n      dtype=float32)"),
        ("[[[1.]]\n\n [[2.]]]", "[[[1.]]\n [[2.]]]"),
        ("jax 0.4.38 on <Mesh at 0x7f01>", "jax 0.5.0.dev20250101 on <Mesh at 0x7e99>"),
        ("2025-01-01 10:00:00 step 1 took 950 ms", "2025-01-02 11:30:00 step 1 took 1.2 s"),
        ("jax:    0.4.20\nx 1", "jax:    0.4.35\ndevice info: cpu-1, 1 local devices\nx 1"),
    ],
)
def test_rounding_and_formatting_are_no_change(before, after):
    assert changes(before, after) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("end of the walk: -2.4135", "end of the walk: 2.4135"),
        ("1.0", "1.0001234"),
        ("accuracy 0.91", "accuracy 0.92"),
        ("1.000", "1.001"),
        ("rate 3e-09", "rate 6e-09"),
        ("key [4146024105 967050713]", "key [4146024106 967050713]"),
        ("0.5", "nan"),
        ("inf", "-inf"),
        ("1e+38", "inf"),
        ("Array(1., dtype=float32)", "Array(1., dtype=float64)"),
        ("[1. 2.]", "[[1. 2.]]"),
        ("[1. 2.]", "[1. 2. 3.]"),
        ("converged: True", "converged: False"),
        ("half-life 3.2 s", "half-life 3.9 s"),
        ("bits 0x3f80", "bits 0x3f81"),
        ("sha 3fa9c2d1e0", "sha 3fa9c2d1e1"),
    ],
)
def test_a_changed_result_is_shown(before, after):
    assert changes(f"start\n{before}\ndone", f"start\n{after}\ndone") == [ChangedLine(before=before, after=after)]


def test_a_tolerance_replaces_the_default():
    assert changes("100 0.5", "101 0.504", tolerance=0.02) == []
    assert changes("0.1234", "0.1235", tolerance=1e-6)
    assert changes("0.12345678", "0.12345679", tolerance=0)


def test_only_what_differs_between_the_good_runs_is_noise():
    runs = ("pid 17 loss 0.5 in 0.1001\n{'a', 'b', 'c'}\n[3 1]", "pid 23 loss 0.5 in 0.1002\n{'b', 'a', 'c'}\n[4 1]")
    assert changes(runs, "pid 99 loss 0.5 in 0.3\n{'c', 'b', 'a'}\n[5 2]") == []
    [change] = changes(runs, "pid 99 loss 0.6 in 0.3\n{'c', 'b', 'a'}\n[5 2]")
    assert change.after == "pid 99 loss 0.6 in 0.3"


def test_lines_that_come_and_go():
    assert changes("a 1\nb 2", "a 1\nnew\nb 2") == [ChangedLine(before=None, after="new")]
    assert changes("a 1\nb 2\nc 3", "a 1\nc 3") == [ChangedLine(before="b 2", after=None)]
    retrying = ("retry\nloss 0.5", "loss 0.5")
    assert changes(retrying, "retry\nretry\nloss 0.5") == []
    assert changes(retrying, "retry\nretry\nloss 0.7") == [ChangedLine(before="loss 0.5", after="loss 0.7")]


def test_a_long_line_is_shown_around_its_change():
    [change] = changes(str([0.5] * 500), str([0.5] * 400 + [0.75] + [0.5] * 99))
    assert "0.75" in change.after
    assert len(change.after) < 200


def test_a_printed_version_is_no_result():
    expected = expected_from(("1.2", "1.2"), None).but(versions={"lib": "1.2"})
    assert not Comparison(expected, SameOutput(may_print_versions=True), {"lib": "1.3"}).differences("1.3")
    assert Comparison(expected, SameOutput(may_print_versions=True), {"lib": "1.3"}).differences("1.4")
    assert Comparison(expected, SameOutput(), {"lib": "1.3"}).differences("1.3")


def test_an_output_with_nothing_steady():
    assert not has_a_steady_result(expected_from(("result: 0.31", "result: 0.87"), None))
    assert not has_a_steady_result(expected_from(("start\nstep 1: 0.31", "start\nstep 1: 0.87"), None))
    assert has_a_steady_result(expected_from(("pid 1\nloss 0.5", "pid 2\nloss 0.5"), None))
