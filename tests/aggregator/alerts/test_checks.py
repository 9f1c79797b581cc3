"""Which alerts fire and resolve, as a store and its status change hour by hour."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from aggregator import status
from aggregator.adjusting import Adjuster
from aggregator.alerts import history, receivers
from aggregator.alerts.settings import AlertSettings, LimitRule
from aggregator.alerts.watcher import Watcher, check_rules
from aggregator.settings import SignalSettings
from aggregator.status import DeviceStatus, GroupStatus, OutboxStatus, ShardStatus
from aggregator.store import schema
from fedsense.cli import main
from fedsense.errors import InputError
from fedsense.readings.stations import Station
from fedsense.timeline.slots import Step
from tests import stores
from tests.aggregator.test_sick_sensors import SICK, Air
from tests.stores import NEW_YEAR

ABOVE_50 = LimitRule(signal="pm25", above=50)


class Watched:
    """One sensor, `a`, whose slots start at the new year. Time is counted in hours from then."""

    def __init__(self, folder, *rules):
        self.folder, self.db, self.told = folder, history.connect(folder), 0
        self.write([np.nan])
        self.restart(*rules)

    def restart(self, *rules):
        signals, alerts = (SignalSettings(name="pm25"),), AlertSettings(limits=rules)
        self.settings = replace(stores.settings(self.folder), signals=signals, alerts=alerts)
        self.watcher = Watcher(self.db, self.settings)

    def write(self, values, first=0, reported=True):
        flags = np.broadcast_to(reported, (1, len(values)))
        values, start = np.array([values], float), NEW_YEAR + 3600 * first
        stores.write(self.folder, [Station("a")], values, start=start, reported=flags)

    def check(self, hour, *, heard=None, up=True, connected=True, lag=0.0, error=None):
        """The events that a check at `hour` adds. Its device was last `heard` at that hour."""
        now = NEW_YEAR + 3600 * hour
        device = DeviceStatus("online", now, ())
        if heard is not None:
            device = DeviceStatus("silent", NEW_YEAR + 3600 * heard, ())
        devices = {"a": device, "uninstalled": DeviceStatus("silent", None, ())}
        groups = [GroupStatus(kind="recovery", name="pm25/0", lag=lag)]
        shard = ShardStatus(0, now, up, connected, devices, groups, {}, OutboxStatus(5, 0, error))
        with closing(schema.connect(self.folder)) as db:
            status.write(db, shard.shard, *status.encode(shard))
        for check in self.watcher.checks.values():
            check(now)
        events = self.db.execute("SELECT text FROM events WHERE id > ?", (self.told,)).fetchall()
        self.told += len(events)
        return [text for (text,) in events]

    def firing(self):
        return [alert.kind for alert in history.newest(self.db, firing=True)]


def test_a_limit_over_a_period_fires_once_and_resolves(tmp_path):
    watched = Watched(tmp_path, replace(ABOVE_50, over=Step("4h"), name="Smog"))
    events = {}
    for hour, value in enumerate([40, 40, 40, 70, 70, 90, 90, 10, 10, 10, 10]):
        watched.write([value], hour)
        events[hour] = watched.check(hour + 1) + watched.check(hour + 1.5)
        watched.restart(*watched.settings.alerts.limits)
    assert {hour: texts for hour, texts in events.items() if texts} == {
        4: [
            "Alert 1 is firing: Smog: pm25 at a was 55 µg/m³ in the 4h to 2024-01-01T05:00:00Z, "
            "above 50. This rests on privatised values."
        ],
        9: ["Alert 1 is resolved: pm25 at a was no longer above 50 at 2024-01-01T10:00:00Z."],
    }


@pytest.mark.parametrize(
    ("reported", "basis"), [([0, 0], "filled"), ([1, 0], "partly filled"), ([1, 1], "measured")]
)
def test_an_alert_says_what_it_rests_on(tmp_path, reported, basis):
    watched = Watched(tmp_path, LimitRule(signal="pm25", below=0, over=Step("2h")))
    watched.write([-5, -5], reported=np.array(reported, bool))
    stores.execute(tmp_path, "UPDATE series SET quality = 'measured' WHERE reported")
    (text,) = watched.check(2)
    assert f"below 0. This rests on {basis} values" in text
    assert history.newest(watched.db, firing=True)[0].basis == basis


@settings(max_examples=12)
@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=12))
def test_each_episode_is_told_once_however_seldom_it_is_checked(tmp_path_factory, hours):
    watched = Watched(tmp_path_factory.mktemp("store"), ABOVE_50)
    watched.db.execute("PRAGMA synchronous = OFF")
    events = watched.check(0)
    for hour, (high, checked) in enumerate([*hours, (False, True)]):
        watched.write([90 if high else 10], hour)
        events += watched.check(hour + 1) if checked else []
    episodes = "".join("x" if high else " " for high, _ in hours).split()
    assert [text.split(":")[0] for text in events] == [
        f"Alert {number} is {state}"
        for number in range(1, len(episodes) + 1)
        for state in ("firing", "resolved")
    ]


def test_late_readings_raise_an_alert_but_what_ended_before_the_rule_does_not(tmp_path):
    watched = Watched(tmp_path, ABOVE_50)
    watched.write([90, 10, 10])
    assert watched.check(3) == []
    watched.write([10] * 20, 3)
    assert watched.check(23) == []
    watched.write([90, 90], 8)
    assert len(watched.check(23.1)) == 2
    watched.write([90], 7)
    assert watched.check(23.2) == []


def test_noise_around_the_limit_does_not_flap_and_a_revision_withdraws_an_alert(tmp_path):
    watched = Watched(tmp_path, ABOVE_50)
    for hour, value in enumerate([51, 49.5, 51, 49.5]):  # each within 1.2, its standard error
        watched.write([value], hour)
        assert len(watched.check(hour + 1)) == (hour == 0)
    watched.write([10] * 4)
    assert "resolved" in watched.check(4.1)[0]


def test_a_limit_that_is_likely_fires_once_and_resolves_when_its_chance_has_halved(tmp_path):
    watched = Watched(tmp_path, replace(ABOVE_50, within=Step("3h")))
    watched.write([10] * 10)
    events = []
    for hour, ahead in enumerate([[10, 10, 10, 90], [10, 10, 60, 10], [10, 47, 10, 10], [30] * 4]):
        stores.write_forecast(tmp_path, hour, np.array([ahead]))
        events.append(watched.check(hour + 0.1))
    assert events == [
        [],
        [
            "Alert 1 is firing: pm25 at a has a chance of 95% to be above 50 in the 1h to "
            "2024-01-01T04:00:00Z. This rests on the forecast."
        ],
        [],
        ["Alert 1 is resolved: pm25 at a is no longer likely to be above 50."],
    ]


@pytest.mark.parametrize(("so_far", "fires"), [(58, True), (55, False)])
def test_a_likely_mean_joins_the_hours_so_far_to_the_forecast(tmp_path, so_far, fires):
    watched = Watched(tmp_path, replace(ABOVE_50, over=Step("4h"), within=Step("6h")))
    watched.write([so_far] * 4)
    stores.write_forecast(tmp_path, 2, np.array([[30, 30]]), step="2h")
    assert bool(watched.check(4.1)) == fires


def test_an_alert_ends_with_its_rule_or_its_sensor(tmp_path):
    watched = Watched(tmp_path, ABOVE_50, replace(ABOVE_50, above=60))
    watched.write([90])
    assert len(watched.check(1)) == 2
    watched.restart(ABOVE_50)
    assert "no limit 'pm25 above 60' now" in watched.check(1.1)[0]
    stores.execute(tmp_path, "UPDATE sensors SET active = 0")
    assert "no longer watched" in watched.check(1.2)[0]


def test_a_silent_device_is_told_once_across_a_restart_and_a_broker_outage(tmp_path):
    watched = Watched(tmp_path)
    assert watched.check(0) + watched.check(0.9, heard=0) == []
    assert "device a was last heard at 2024-01-01T00:00:00Z" in watched.check(1, heard=0)[0]
    watched.restart()
    assert watched.check(1.1, heard=0) + watched.check(1.2, heard=0, connected=False) == []
    assert watched.check(1.21, heard=0) + watched.check(1.3, heard=0) == []
    assert "no longer silent" in watched.check(1.4)[0]


def test_a_lost_broker_is_one_alert_and_not_one_for_each_device(tmp_path):
    watched = Watched(tmp_path)
    for hour in (0, 1, 2):
        watched.check(hour, heard=0, connected=False)
    assert watched.firing() == ["NetworkDown"]
    assert len(watched.check(2.01, heard=0) + watched.check(2.1)) == 1
    assert watched.firing() == []


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ({"error": "unreachable"}, "StoreStalled"),
        ({"lag": 700.0}, "RegionStalled"),
        ({"up": False}, "NetworkDown"),
    ],
)
def test_a_stall_fires_once_and_outlasts_a_restart(tmp_path, fault, kind):
    watched = Watched(tmp_path)
    assert len(watched.check(0, **fault) + watched.check(0.2, **fault)) == 1
    watched.restart()
    assert watched.check(0.3) + watched.check(0.31, **fault) + watched.check(0.6, **fault) == []
    assert watched.firing() == [kind]
    assert "resolved" in watched.check(0.7)[0]


def test_status_lists_what_is_firing(tmp_path, capsys):
    watched = Watched(tmp_path, ABOVE_50)
    watched.write([90])
    watched.check(1)
    (config := tmp_path / "aggregator.yaml").write_text("state: .\nbroker: {}")
    main(["status", "-c", str(config)])
    assert "Alerts: 1 firing\n  1: pm25 at a was 90" in capsys.readouterr().out


def test_a_brief_fault_of_the_store_is_no_alert(tmp_path):
    watched = Watched(tmp_path)
    assert not any(watched.check(n / 10, error="down" if n % 2 else None) for n in range(9))


def test_a_sensor_that_stops_reading_or_reads_nonsense_is_named(tmp_path):
    watched, firing = Watched(tmp_path), []
    for hour, quality in enumerate("rr" + "-" * 7 + "sss" + "rrr"):
        watched.write([10], hour, reported=quality != "-")
        if quality == "s":
            time = NEW_YEAR + 3600 * hour
            stores.execute(tmp_path, "UPDATE series SET quality = 'suspect' WHERE time = ?", time)
        watched.check(hour + 1)
        firing.append(sorted(watched.firing()))
    assert firing[4] == firing[9] == firing[14] == []
    assert firing[8] == ["RegionSilent", "SensorSilent"]
    assert firing[10] == firing[13] == ["SensorSick"]


def test_a_sensor_with_a_wrong_unit_is_named_until_it_is_excluded(city):
    air = Air(city, noise=False)
    air.run(16, lambda value: value * 1_000)
    assert SICK in air.problems()
    settings, now = air.town.settings[0], air.town.clock.time()
    with closing(history.connect(settings.state)) as db:
        check = Watcher(db, settings).checks["the sensors"]
        check(now)
        (alert,) = history.newest(db, firing=True)
        assert (alert.kind, alert.subject) == ("SensorSick", f"pm25 at {SICK}")
        assert "seems faulty since" in alert.message
        Adjuster(settings).make("exclude", "pm25", SICK, (0, None), who="me", why="a wrong unit")
        check(now + 1)
        assert history.newest(db, firing=True) == []


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (replace(ABOVE_50, signal="pm2.5"), "names no signal. The signals are: pm25"),
        (replace(ABOVE_50, over=Step("90min")), "whole number of 1h slots"),
    ],
)
def test_a_wrong_rule_is_refused(tmp_path, rule, cause):
    with pytest.raises(InputError, match=cause):
        check_rules(Watched(tmp_path, rule).settings)


def test_a_misspelt_sensor_is_named_and_the_others_are_still_watched(tmp_path):
    watched = Watched(tmp_path, replace(ABOVE_50, sensors=("a", "b")))
    watched.write([90])
    with pytest.raises(InputError, match="has no sensor called 'b'"):
        watched.check(1)
    assert watched.firing() == ["LimitPassed"]


def test_a_wrong_receiver_is_named_without_its_password(tmp_path):
    (path := tmp_path / "notify.txt").write_text("# ops\n\nhtps://me:secret@127.0.0.1/\n")
    with pytest.raises(InputError, match=r"line 3 of notify\.txt") as refusal:
        receivers.read(path)
    assert "secret" not in str(refusal.value)


def test_a_corrected_receiver_gets_what_waited_and_an_added_one_starts_from_now(tmp_path):
    def configure(*ports):
        (path := tmp_path / "notify.txt").write_text(
            "".join(f"json://127.0.0.1:{p}\n" for p in ports)
        )
        receivers.register(watched.db, receivers.read(path))
        return [receiver.waiting for receiver in history.receivers(watched.db)]

    watched = Watched(tmp_path, ABOVE_50)
    configure(1)
    watched.write([90])
    watched.check(1)
    assert configure(2) == [1]
    assert configure(2, 3) == [1, 0]
