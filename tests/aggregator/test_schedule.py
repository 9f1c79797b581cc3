from hypothesis import example, given
from hypothesis import strategies as st

from aggregator.recovery.schedule import FIT_WINDOW, LONGEST_HISTORY, REFIT, Purpose, RegionSchedule

LAG = 6


def work_off(schedule, closed, observed):
    """Do all that is due, as a region would, and yield each piece of work."""
    while closed > schedule.tracked or schedule.stale or schedule.due:
        if closed > schedule.tracked or schedule.stale:
            work = schedule.track(closed)
        elif (work := schedule.background()).purpose is Purpose.FIT:
            schedule.cover(work.stored)
            schedule.fitted_to(work.window, {"a": len(observed.intersection(work.window))})
            schedule.stale = True
        if work:
            yield work


events = st.tuples(
    st.integers(0, 300), st.integers(1, 20_000) | st.integers(1, 20), st.integers(1, 900)
)


@example([(0, FIT_WINDOW + 1, 1)])
@given(st.lists(events, max_size=6))
def test_every_value_is_stored_after_it_arrives_and_the_series_has_no_hole(events):
    schedule, closed, observed, stored = RegionSchedule(LAG, 0), 0, set(), set()
    for passed, age, count in [(1, 1, 1), *events]:
        closed += passed
        slots = set(range(closed - age, min(closed - age + count, closed)))
        observed |= slots
        schedule.arrived("a", slots, min(slots))
        stored -= slots
        for work in work_off(schedule, closed, observed):
            assert set(work.stored) <= set(work.window)
            assert len(work.window) <= LONGEST_HISTORY + FIT_WINDOW
            stored.update(work.stored)
        assert stored == set(range(min(observed), closed))


def test_fits_grow_rarer_until_they_come_at_a_steady_pace():
    schedule, fits, observed = RegionSchedule(LAG, 0), [], set()
    for slot in range(2000):
        observed.add(slot)
        schedule.arrived("a", [slot], slot)
        done = work_off(schedule, slot + 1, observed)
        fits += [slot + 1 for work in done if work.purpose is Purpose.FIT]
    assert fits[:5] == [1, 2, 3, 5, 8]
    assert fits[-1] - fits[-2] == REFIT
    assert len(fits) < 25
