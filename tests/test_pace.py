"""When a merge pauses to let input gather, on exact times."""

import pytest

from syncstream._core.pace import Pace

MS = 0.001


def pauses(*looks):
    """Given the milliseconds and the sockets of each look, return the pause after each."""
    pace, found = Pace(0), []
    for at, ready in looks:
        pace.looked(at * MS, ready)
        found.append(round(max(0, pace.next_look / MS - at), 6))
    return found


def test_many_busy_sockets_are_looked_at_once_a_millisecond():
    singly = [(0.3 * n, [n]) for n in range(1, 5)]
    assert pauses(*singly, (2.3, [5, 6, 7, 8]), (3.4, [1, 2, 3, 4])) == [0, 0, 0, 1, 1, 1]


def test_the_pauses_stop_with_the_input():
    assert pauses((1.1, [1, 2, 3, 4]), (2.2, [1]), (2.3, [2])) == [1, 0, 0]


@pytest.mark.parametrize("ready", [[1], [1, 2]])
def test_a_few_sockets_are_never_held_back_however_fast_they_are(ready):
    assert set(pauses(*((0.1 * n, ready) for n in range(100)))) == {0}


def test_many_sockets_that_are_seldom_busy_are_not_held_back():
    assert set(pauses(*((20 * n, range(10)) for n in range(1, 10)))) == {0}
