"""The rules of time, on a clock that is given exact times."""

import pytest

from syncstream import FirstEventTimeout, IdleTimeout, ReadTimeout, TotalTimeout
from syncstream._core.clock import NEVER, Clock, Limit, Limits

ALL = Limits(first_event=20, idle=10, first_read=7, read=5, total=100, total_since=1)


def started(**limits):
    """A clock that has had its first event."""
    clock = Clock(Limits(**limits))
    clock.progress()
    return clock


def test_with_no_limits_nothing_is_due():
    assert Clock(Limits()).wait(5)[0] == started().wait(5)[0] == NEVER


def test_first_event_limit_counts_from_the_first_wait_and_then_idle_takes_over():
    clock = Clock(Limits(first_event=20, idle=10))
    assert clock.wait(3) == clock.wait(9) == (23, Limit.FIRST_EVENT)
    clock.progress()
    assert clock.wait(50) == (60, Limit.IDLE)


def test_pings_restart_the_read_limit_and_not_the_idle_limit():
    clock = started(idle=10, read=4)
    assert clock.wait(0) == clock.wait(3) == (4, Limit.READ)
    clock.heard()
    assert clock.wait(3) == (7, Limit.READ)
    clock.heard()
    assert clock.wait(7) == (10, Limit.IDLE)


def test_read_limit_before_the_first_event_is_its_own():
    clock = Clock(ALL)
    assert clock.wait(2) == (9, Limit.READ)
    clock.progress()
    assert clock.wait(3) == (8, Limit.READ)


def test_loop_body_is_not_counted_but_the_wait_before_it_is():
    clock = started(idle=10)
    clock.wait(1)
    clock.pause(5)
    clock.pause(8)
    assert clock.wait(100) == (106, Limit.IDLE)
    clock.pause(102)
    assert clock.wait(200) == (204, Limit.IDLE)
    clock.progress()
    assert clock.wait(300) == (310, Limit.IDLE)


def test_pause_restarts_the_read_limit():
    clock = started(read=4)
    clock.wait(1)
    clock.pause(3)
    assert clock.wait(100) == (104, Limit.READ)


@pytest.mark.parametrize("polled", [True, False])
def test_total_counts_elapsed_time_and_holds_between_reads(polled):
    clock = started(idle=10, total=30, total_since=2)
    assert clock.between_reads(polled=polled) == (32, Limit.TOTAL)
    assert clock.wait(22) == (32, Limit.TOTAL)


def test_new_limits_keep_the_time_already_waited():
    clock = started(idle=10)
    clock.wait(1)
    clock.set_limits(Limits(idle=3))
    assert clock.wait(2) == (4, Limit.IDLE)


def test_grace_suspends_every_other_limit_and_is_never_extended():
    clock = Clock(ALL)
    assert not (clock.in_grace or clock.is_suspended)
    clock.begin_grace(500)
    clock.begin_grace(600)
    clock.progress()
    assert (clock.in_grace, clock.is_suspended, clock.wait(2)) == (True, True, (500, Limit.GRACE))
    assert clock.between_reads(polled=False) == (500, Limit.GRACE)
    assert clock.between_reads(polled=True)[0] == NEVER


def test_replys_grace_suspends_the_limits_until_it_is_taken_back():
    clock = started(idle=10, total=100)
    clock.wait(0)
    clock.pause(4)
    clock.await_reply(500, suspends=True)
    assert (clock.wait(4), clock.in_grace, clock.is_suspended) == ((500, Limit.GRACE), False, True)
    assert clock.between_reads(polled=False)[0] == NEVER
    clock.await_reply(NEVER, suspends=False)
    assert clock.wait(50) == (60, Limit.IDLE)
    assert clock.between_reads(polled=False) == (100, Limit.TOTAL)


@pytest.mark.parametrize(
    ("limits", "due"),
    [
        ({"idle": 10}, (10, Limit.IDLE)),
        ({"total": 20}, (20, Limit.TOTAL)),
        ({"idle": 40}, (31, Limit.GRACE)),
    ],
)
def test_limits_go_on_during_the_wait_after_a_doubtful_finish(limits, due):
    clock = started(**limits)
    clock.wait(0)
    clock.await_reply(31, suspends=False)
    assert clock.wait(1) == due


@pytest.mark.parametrize(("own", "replys"), [(5, 9), (9, 5)])
def test_there_is_one_grace_and_the_earlier_end_wins(own, replys):
    clock = started()
    clock.begin_grace(own)
    clock.await_reply(replys, suspends=True)
    assert clock.wait(0) == (5, Limit.GRACE)


@pytest.mark.parametrize(
    ("limit", "kind", "words"),
    [
        (Limit.FIRST_EVENT, FirstEventTimeout, "within 20 s; raise first_event_timeout"),
        (Limit.IDLE, IdleTimeout, "for 10 s after 2 events; raise idle_timeout"),
        (Limit.READ, ReadTimeout, "for 5 s after 2 events; raise read_timeout"),
        (Limit.TOTAL, TotalTimeout, "at 100 s, after 2 events; raise total_timeout"),
    ],
)
def test_error_names_the_limit_and_the_option(limit, kind, words):
    error = Clock(ALL).error(limit, 2)
    assert (type(error), words in str(error)) == (kind, True)


def test_error_blames_pings_only_if_some_came_since_the_last_progress():
    clock = Clock(ALL)
    clock.heard()
    assert "after 1 event, only pings" in str(clock.error(Limit.IDLE, 1))
    clock.progress()
    assert "pings" not in str(clock.error(Limit.IDLE, 1))
