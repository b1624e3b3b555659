"""Decides whether two printed numbers are the same result."""

import math

DEFAULT_TOLERANCE = 1e-5  # about a hundred roundings of a float32
_NEAR_ZERO = 1e-6  # what rounding leaves of a difference of float32 numbers near 1
_LARGEST_STEP_OF_A_LAST_DIGIT = 1e-3  # relative, so a number needs four digits
_BITS_OF_A_REMAINDER = 4


def are_close(before: str, after: str, tolerance: float | None) -> bool:
    """Whether two numbers are equal within a relative tolerance. nan equals nan, and inf equals only itself.

    With the default of None, whole numbers must be equal, since they are counts, indexes and random bits.
    """
    if not tolerance and _is_whole(before) and _is_whole(after):
        return before.lstrip("+") == after.lstrip("+")
    first, second = float(before), float(after)
    if math.isnan(first) or math.isnan(second):
        return math.isnan(first) and math.isnan(second)
    return math.isclose(first, second, rel_tol=DEFAULT_TOLERANCE if tolerance is None else tolerance)


def may_be_rounding(before: str, after: str, in_an_array: bool) -> bool:
    """Whether a change that is large in relative terms can still come from rounding alone.

    Either the last printed digit has tipped over, or both numbers stand for zero. `in_an_array` says that they are
    printed in an array beside numbers of ordinary size.
    """
    first, second = float(before), float(after)
    if not (math.isfinite(first) and math.isfinite(second)) or (_is_whole(before) and _is_whole(after)):
        return False
    if max(abs(first), abs(second)) < _NEAR_ZERO:
        has_no_steady_sign = min(first, second) <= 0 <= max(first, second)
        return in_an_array or has_no_steady_sign or (_is_a_remainder(before) and _is_a_remainder(after))
    step = min(_last_place(before), _last_place(after))
    is_one_step = abs(first - second) < 1.5 * step
    return is_one_step and step < _LARGEST_STEP_OF_A_LAST_DIGIT * min(abs(first), abs(second))


def is_of_ordinary_size(number: str) -> bool:
    return 1000 * _NEAR_ZERO < abs(float(number)) < math.inf


def _is_whole(number: str) -> bool:
    return number.lstrip("+-").isdecimal()


def _last_place(number: str) -> float:
    """Returns the value of a 1 in a finite number's last printed digit: 0.01 for 3.14, and 1e-09 for 1.19e-07."""
    digits, _, exponent = number.lower().partition("e")
    return float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")


def _is_a_remainder(number: str) -> bool:
    """Whether a number has only a few bits, as 1.1920929e-07 has. Subtracting nearly equal floats leaves those."""
    fraction, exponent = math.frexp(abs(float(number)))
    nearest = math.ldexp(round(fraction * 2**_BITS_OF_A_REMAINDER), exponent - _BITS_OF_A_REMAINDER)
    has_enough_digits = _last_place(number) < nearest / 10
    return has_enough_digits and abs(abs(float(number)) - nearest) <= _last_place(number) / 2
