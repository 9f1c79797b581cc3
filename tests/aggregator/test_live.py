"""Continuous recovery, with real agents and a real aggregator on the memory transport."""

import random

import numpy as np
import pytest

from aggregator.recovery.region import State
from aggregator.roster import Enrolment
from edge_agent.agent import Agent
from edge_agent.recovery import schema
from edge_agent.recovery.job import RecoveryJob
from edge_agent.recovery.sensor import Sensor
from edge_agent.recovery.watermark import Watermark
from edge_agent.settings import SensorProfile
from edge_agent.timekeeper import Timekeeper
from fedsense.privacy.randomness import Randomness
from fedsense.readings.stations import Station
from fedsense.recovery.regions import LARGEST_REGION
from fedsense.timeline.slots import Step
from fedsense.timeline.window import Window
from sim.sensors import SimulatedFeed
from tests.city import FIRST, LAG, reading, station


def error(town, name, slots):
    rows = town.rows(name)
    return np.mean([abs(rows[slot][0] - reading(name, FIRST + slot)) for slot in slots])


def test_each_slot_is_provisional_at_once_and_final_after_the_lag(city):
    town = city()
    town.run(20)
    rows = town.rows("s000", "final")
    assert [slot for slot in range(20) if not rows[slot][0]] == list(range(20 - LAG, 20))
    assert town.reported("s000") == rows.keys() == set(range(20))
    assert town.status().activity == "up to date"


def test_the_series_keeps_what_each_kind_of_sensor_published(city):
    town = city(4)
    town.join(station(5), noise=False)
    town.wait(5)
    town.run(20)
    town.run(2, dead={"s000", "s005"})
    public, private = town.rows("s005", "value, low, high, quality, observed"), town.rows("s000")
    for slot in range(20):
        exact = reading("s005", FIRST + slot)
        assert public[slot] == (exact, exact, exact, "measured", exact)
        assert private[slot][1:3] == ("privatised", town.published("s000")[slot])
        assert private[slot][2] != reading("s000", FIRST + slot)
    assert public[21][3:] == private[21][1:3] == ("filled", None)


@pytest.mark.parametrize("noise", [True, False])
def test_one_node_alone_is_a_network(city, noise):
    town = city(1, noise=noise)
    town.run(40)
    town.run(1, dead={"s000"})
    town.run(10)
    assert town.observed("s000") == town.published("s000")
    assert len(town.rows("s000")) == 51
    assert error(town, "s000", range(51)) < (11 if noise else 0.5)


def test_a_dead_sensor_gets_values_near_the_truth(city):
    town = city(10)
    town.run(60)
    town.unplug("s002")
    town.run(20, dead={"s002"})
    assert error(town, "s002", range(60, 80)) < 10  # the signal swings by 40 either way
    assert town.reported("s002") == set(range(60))


def test_a_station_that_never_connects_gets_a_series_from_when_it_was_enrolled(city):
    town = city()
    town.run(4)
    town.node.enrol(town.roster | {"ghost": Enrolment({"pm25": (Station("ghost", 40.0, 116.1),)})})
    town.wait(5)
    town.run(5)
    assert town.rows("ghost").keys() == set(range(4, 9))
    assert town.reported("ghost") == set()


@pytest.mark.parametrize("outage", [2, 30, 150])
def test_readings_logged_offline_are_stored_on_return(city, outage):
    town = city(4)
    town.run(10)
    town.unplug("s003")
    town.run(outage)
    assert town.reported("s003") == set(range(10))
    town.plug("s003")
    town.wait(3)
    assert town.observed("s003") == town.published("s003")
    assert town.reported("s003") == set(range(10 + outage))


def test_a_device_that_was_off_gets_its_own_view_of_that_time(city):
    town = city()
    town.run(60)
    town.unplug("s003")
    town.run(20, dead={"s003"})
    town.plug("s003")
    town.run(2, patience=40)
    view = town.sensors["s003"].owner_view(Window(FIRST + 60, 22, 3600))
    truth = [reading("s003", FIRST + slot) for slot in range(60, 82)]
    assert np.abs(view.value - truth).mean() < 10
    assert view.value[20:].tolist() == truth[20:]


@pytest.mark.parametrize("seed", range(2))
def test_histories_load_in_any_order_with_no_hole(city, seed):
    town = city(4)
    town.run(2)
    for name in random.Random(seed).sample(list(town.sensors), 4):
        town.feed(name, range(-1500 + 7 * int(name[1:]), -40))
        town.wait(5)
    for name in town.sensors:
        assert town.observed(name) == town.published(name)
        assert town.rows(name).keys() == set(range(-1500, 2))
        assert error(town, name, range(-140, -40)) < 1.5 * error(town, name, range(-1400, -140))
    assert (town.status().activity, town.status().pending) == ("up to date", 0)


def test_nothing_is_made_up_for_the_years_between_a_history_and_the_present(city):
    town = city(2)
    town.run(2)
    town.feed("s000", range(-30_000, -29_900))
    town.wait(5)
    slots = town.rows("s000").keys()
    assert set(range(-30_000, -29_900)) <= slots
    assert not any(-29_000 < slot < -800 for slot in slots)


def test_status_shows_a_backlog_and_what_is_pending(city):
    town, seen = city(2), []
    town.run(2)
    town.feed("s000", range(-1000, 0))
    town.network.run(lambda: seen.append(town.status()), 5)
    assert max(status.backlog for status in seen) == 1000 - 256
    assert max(status.pending for status in seen) >= 999
    assert all(s.activity != "up to date" for s in seen if s.pending or s.backlog)
    assert seen[-1].activity == "up to date"


def test_status_does_not_call_forecasts_up_to_date(city):
    town = city(2)
    assert town.status().activity.startswith("waiting for the first value")
    town.run(5)
    town.run(2, dead=town.sensors)
    assert town.status().activity.startswith("no sensor has reported since 2024-10-04 05:00")


def test_sensors_join_move_and_leave_with_no_restart(city):
    town = city()
    town.run(8)
    town.join(station(7))
    town.unplug("s001")
    town.join(Station("s001", 41.0, 117.0))
    town.node.enrol(town.roster | {"s002": Enrolment(revoked=True)})
    town.wait(5)
    town.run(6)
    assert town.reported("s007") == town.rows("s007").keys() == set(range(8, 14))
    assert town.reported("s001") == set(range(14))
    assert town.rows("s001", "latitude")[13] == (41.0,)
    assert max(town.rows("s002")) == 7
    assert all(final for (final,) in town.rows("s002", "final").values())


def test_a_region_that_grows_too_large_splits_with_no_hole(city):
    town = city(LARGEST_REGION)
    town.run(3)
    town.join(station(LARGEST_REGION))
    town.wait(5)
    town.run(3)
    assert len(town.shards[0].recovery.regions) == 2
    assert all(town.reported(station(n).sensor) == set(range(6)) for n in range(LARGEST_REGION))


@pytest.mark.parametrize("outage", [25, 200])
def test_the_aggregator_catches_up_after_a_stop(city, outage):
    town = city(3)
    town.run(10)
    town.stop_aggregator()
    town.run(outage)
    town.start_aggregator()
    town.wait(10)
    assert town.observed("s002") == town.published("s002")
    assert len(town.observed("s002")) == 10 + outage
    assert sum(not final for (final,) in town.rows("s002", "final").values()) == LAG


@pytest.mark.parametrize("seed", range(3))
def test_lost_and_repeated_messages_lose_no_reading(city, seed):
    town, chance = city(), random.Random(seed)
    town.network.tap = lambda node, topic, payload: [payload] * chance.choice([0, 0, 2, 1, 1])
    town.run(12, patience=10)
    town.network.tap = lambda node, topic, payload: [payload]
    town.wait(90)
    for name in town.sensors:
        assert town.observed(name) == town.published(name)
        assert town.reported(name) == set(range(12))


def test_signals_run_side_by_side(city):
    town = city(3, signals=("pm25", "so2"))
    for number in (10, 11, 12):
        town.join(station(number), signal="so2")
    town.wait(5)
    town.run(4)
    assert town.reported("s000") == set(range(4))
    assert town.rows("s010", "reported", "so2")[3] == (1,)
    assert town.rows("s010") == {}


@pytest.mark.parametrize(
    ("profile", "complaint"),
    [
        ({"signal": "co"}, "the aggregator's signals are pm25"),
        ({"step": Step("5min")}, "its step is 5min, and the signal's is 1h"),
        ({"unit": "mg/m3", "excursion": 0.01}, "are for mg/m3, and the signal is in µg/m³"),
    ],
)
def test_a_sensor_that_does_not_fit_is_told_why_and_publishes_nothing(
    city, caplog, profile, complaint
):
    town = city(3)
    with caplog.at_level("WARNING", "edge_agent"):
        town.join(station(9), **profile)
        town.run(2)
    assert complaint in caplog.text
    assert complaint in town.node.fleet.status()["s009"].problems[0]
    assert town.published("s009") == {}


def test_a_device_cannot_claim_an_enrolled_sensor(city):
    town = city(3)
    town.node.enrol(town.roster | {"owner": Enrolment({"pm25": (station(9),)})})
    town.join(station(9))
    town.wait(5)
    town.run(2)
    assert "another device" in town.node.fleet.status()["s009"].problems[0]
    assert town.reported("s009") == set()


def test_one_hub_with_many_sensors_is_a_network(city):
    town = city(0)
    keeper, db = Timekeeper(town.clock, "boot", trusted=True), schema.connect(None)
    agent = Agent("hub", None, keeper, Randomness())
    feeds = {f"s{number:03}": SimulatedFeed(Step("1h")) for number in range(300)}
    sensors = [
        Sensor(SensorProfile(id=n, signal="pm25"), lambda _, f=f: f, db, keeper, 2000, Randomness())
        for n, f in feeds.items()
    ]
    agent.add(RecoveryJob(agent, sensors, db, Watermark(None)))
    town.connect(agent)
    town.wait(6)
    for name, feed in feeds.items():
        feed.feed(FIRST, np.array([reading(name, FIRST + slot) for slot in range(3)]))
    town.clock.jump_to((FIRST + 2) * 3600)
    town.run(3, patience=3)
    assert all(town.reported(name) == {0, 1, 2} for name in feeds)


def test_a_final_value_changes_only_when_a_fit_revises_it(city):
    town, kept, revised = city(), 0, 0
    town.run(12)
    (region,) = town.shards[0].recovery.regions.values()
    for _ in range(30):
        before, fitted = town.rows("s001"), region.schedule.fitted
        town.run(1)
        final = {slot: row for slot, row in before.items() if row[3]}
        after = {slot: row for slot, row in town.rows("s001").items() if slot in final}
        if region.schedule.fitted == fitted:
            assert after == final
            kept += 1
        else:
            assert [row[1:] for row in after.values()] == [row[1:] for row in final.values()]
            revised += after != final
    assert kept > 20
    assert revised > 0


def test_a_region_passes_through_each_of_its_states(city):
    town, seen = city(), []
    (region,) = town.shards[0].recovery.regions.values()

    def watch(seconds):
        def note():
            seen.extend([region.state] * (seen[-1:] != [region.state]))

        town.network.run(note, seconds)

    watch(1)
    town.feed("s001", range(-600, 0))
    watch(30)
    assert seen[:2] == [State.WAITING, State.RECEIVING]
    assert State.COMPUTING in seen
    assert seen[-1] is State.CURRENT
    town.clock.jump_to(town.step.start(FIRST + 3) + 2)
    assert region.state is State.BEHIND
    watch(5)
    assert seen[-1] is State.SILENT


def test_a_slot_waits_for_a_device_only_while_others_updates_keep_coming(city):
    town = city()
    town.run(3)
    (region,) = town.shards[0].recovery.regions.values()
    closes = town.step.start(town.slot + 1) + 2
    waits = []
    for lag, quiet_in in ((0.25, -5), (2, -5), (2, 0.125), (20, 0.125)):
        town.clock.jump_to(closes + lag)
        waits.append(region.tracking_wait(quiet_in))
    assert waits == pytest.approx([0.75, 0, 0.125, 0])
