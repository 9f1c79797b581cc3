"""Rain in a slot that lacks some of a gauge's readings, as the store and the owner have it."""

import numpy as np
import pytest

from edge_agent.recovery import schema
from edge_agent.recovery.sums import Coverage
from edge_agent.sources import Reading
from fedsense.timeline.slots import HOUR
from fedsense.timeline.window import Window
from tests.city import FIRST, station

TENS = range(0, 60, 10)


@pytest.fixture
def gauge(city):
    def make(**profile):
        town = city(0, signals=("rain",), signal="rain", **profile)
        town.join(station(0))
        town.wait(5)
        return town

    return make


def log(town, hours, minutes=TENS):
    """Half a millimetre at each of these `minutes` of the `hours`, counted from the first."""
    times = [(FIRST + hour) * 3600 + 60 * minute for hour in hours for minute in minutes]
    town.sensors["s000"].feed.unread += [Reading(0.5, time) for time in times]


def live(town, hours):
    for minutes in hours:
        town.clock.jump_to(town.step.start(town.slot + 1) - 10)
        for minute in minutes:
            log(town, [town.slot - FIRST], [minute])
            town.wait(1.1)
        town.run(1, dead={"s000"}, patience=3)


def stored(town):
    return {slot: row[0] for slot, row in town.rows("s000", "observed", "rain").items()}


def test_a_short_sum_is_scaled_up_or_is_a_gap_until_its_readings_arrive(gauge):
    town = gauge(noise=False)
    live(town, [TENS] * 5 + [[0, 10, 20, 40, 50], [0, 50], TENS, TENS])
    assert [stored(town)[slot] for slot in range(4, 8)] == [3, pytest.approx(3), None, 3]
    own = town.sensors["s000"].owner_view(Window(FIRST + 5, 2, 3600))
    assert own.value[0] == pytest.approx(3)
    assert own.low[1] < own.high[1]
    log(town, [6], [10, 20, 30, 40])
    live(town, [TENS] * 2)
    assert stored(town)[6] == 3


def test_a_gauge_that_writes_only_when_it_tips_keeps_its_sums(gauge):
    town, rng = gauge(noise=False), np.random.default_rng(0)
    tips = [sorted(rng.choice(60, rng.integers(1, 8), replace=False).tolist()) for _ in range(12)]
    live(town, [*tips, [1], [1]])
    assert [stored(town)[slot] for slot in range(12)] == [len(hour) / 2 for hour in tips]


def test_the_noise_is_scaled_up_with_the_sum(gauge):
    town = gauge(metered=True)
    log(town, range(-2000, 0, 2))
    log(town, range(-1999, 0, 2), TENS[1:])
    town.network.run(lambda: town.published("s000"), 5)
    query = "SELECT value, scale FROM slots WHERE value NOT NULL AND count = ?"
    for count, scale in {6: 0.2, 5: 0.24}.items():
        values, scales = np.array(town.sensors["s000"].db.execute(query, (count,)).fetchall()).T
        assert scales == pytest.approx(scale)
        assert values.mean() == pytest.approx(3, abs=0.04)
        assert np.abs(values - 3).mean() == pytest.approx(scale, rel=0.1)


@pytest.mark.parametrize(
    ("seconds", "readings", "share"),
    [(600, 3, 0.5), (600, 7, 1), (420, 8, 1), (420, 6, 0.7), (10, 355, 1), (7200, 1, 1)],
)
def test_the_spacing_outlasts_a_restart(seconds, readings, share):
    db = schema.connect(None)
    Coverage(db, 1, HOUR).notice(range(0, 30 * seconds, seconds))
    restarted = Coverage(db, 1, HOUR)
    restarted.notice([10**6, 10**6 + 1])
    assert restarted.share(readings) == pytest.approx(share)
