"""When a job is tried again after an error."""

import pytest

from jaxwatch_core.scheduling.backoff import FailedTry, pause_after


def pauses(is_outage, patience, seconds_a_try=0):
    """Returns the pauses of a job whose every try fails. `is_outage` is given the number of tries so far."""
    errors, time, found = [], 0, []
    while True:
        time += seconds_a_try
        errors.append(FailedTry(time, is_outage(len(errors))))
        if (pause := pause_after(errors, patience)) is None:
            return found
        found.append(pause)
        time += pause


@pytest.mark.parametrize(
    ("patience", "seconds_a_try", "expected"),
    [(600, 0, [1, 2, 4, 8, 16, 32, *[60] * 8, 57]), (5, 0, [1, 2, 2]), (0, 0, [0, 0]), (600, 1000, [1, 0])],
)
def test_an_outage_is_waited_for_as_long_as_the_patience(patience, seconds_a_try, expected):
    assert pauses(lambda tries: True, patience, seconds_a_try) == expected


def test_other_errors_get_three_tries_at_once():
    assert pauses(lambda tries: False, 600) == [0, 0]


def test_an_outage_uses_up_none_of_those_tries_and_a_mixture_comes_to_an_end():
    assert pauses(lambda tries: tries < 4, 600) == [1, 2, 4, 8, 0, 0]
    assert pauses(lambda tries: tries % 2 == 0, 600) == [1, 0, 1, 0, 1]
