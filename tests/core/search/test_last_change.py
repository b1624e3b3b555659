"""Bisection where a position always gives the same result, so that it needs no repeats."""

import pytest

from jaxwatch_core.search.bisection.last_change import last_good_position


@pytest.mark.parametrize("most_in_turn", [0, 3, 20])
def test_a_single_change_is_found_wherever_it_lies(most_in_turn):
    for length in range(2, 12):
        for last_good in range(length - 1):
            assert last_good_position(length, last_good.__ge__, most_in_turn) == last_good


def test_the_last_of_two_changes_is_found_among_the_positions_tried_in_turn():
    history = "+-------+--"
    assert last_good_position(len(history), lambda position: history[position] == "+", most_in_turn=2) == 8
