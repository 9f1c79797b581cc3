"""What InfluxDB ends up holding, whatever happens to it or to the store."""

import shutil
import time
from contextlib import closing
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from aggregator.store import outbox
from aggregator.store.influx import Influx
from aggregator.training import state
from fedsense.readings.stations import Station
from tests import stores
from tests.delivery import deliver, in_influx, in_sqlite, running
from tests.stores import HOSTILE, NEW_YEAR

PAIR = [Station("a"), Station("b")]


def level(value, slots=10, sensors=2):
    return np.full((sensors, slots), float(value))


def sent(between):
    """The lines of each request that wrote series."""
    return [body.split("\n") for _, body in between.requests if ",signal=" in body]


def quoted(settings):
    return '"{}"'.format(settings.database.replace('"', '\\"'))


def write_only(between):
    between.answer = lambda path, body: (403, b"{}") if "SELECT" in path else None


def test_a_revised_value_replaces_the_old_one_and_no_request_has_both(
    tmp_path, settings, influx, between
):
    stations = [Station(name) for name in [*HOSTILE, "东四 1,x=y", "a/+/#", "a\\,b", "a\\ b"]]
    rng = np.random.default_rng(0)
    with running(tmp_path, settings) as delivery:
        for turn in range(20):
            values = rng.normal(size=(len(stations), 8))
            reported = np.broadcast_to(np.arange(turn, turn + 8) % 3 > 0, values.shape)
            start, live = NEW_YEAR + 3600 * turn, turn % 2 == 0
            stores.write(tmp_path, stations, values, start=start, reported=reported, live=live)
        assert delivery.drained().rejected == 0
    assert in_influx(influx) == in_sqlite(tmp_path)
    assert len(in_influx(influx)) == 25 * len(stations)
    assert set(in_sqlite(tmp_path, final=False)) <= set(in_influx(influx, "provisional"))
    for lines in sent(between):
        assert len({(line.split(" value=")[0], line.split()[-1]) for line in lines}) == len(lines)


def test_live_points_go_ahead_of_a_backfill(tmp_path, settings, influx, between):
    stores.write(tmp_path, PAIR, level(1, 20_000), start=NEW_YEAR - 20_000 * 3600, step="1s")

    def a_slot_closes(path, body):
        if len(sent(between)) == 1 and ",signal=" in body:
            stores.write(tmp_path, PAIR, level(7, 1), step="1s", live=True)

    between.answer = a_slot_closes
    deliver(tmp_path, settings)
    assert [len(lines) for lines in sent(between)] == [10_000, 2, 10_000, 10_000, 10_000]
    assert influx.query("SELECT count(value) FROM recovered")[0]["values"][0][1] == 39_996


def test_a_large_networks_newest_slot_goes_first_and_never_starves_the_rest(
    tmp_path, settings, influx, between, monkeypatch
):
    monkeypatch.setattr("aggregator.store.delivery.BATCH", 400)
    monkeypatch.setattr("aggregator.store.delivery._LONGEST_RUSH", 0.3)
    stations = [Station(f"s{n}") for n in range(100)]
    stores.write(tmp_path, stations, level(1, 7, 100), provisional=6, live=True)
    with running(tmp_path, settings) as delivery:
        for _ in range(200):  # late updates that never let up
            stores.write(tmp_path, stations[:1], level(2, 7, 1), provisional=6, live=True)
            time.sleep(0.05)
            if (
                is_through := sum(line.startswith("rec") for b in sent(between) for line in b)
                >= 100
            ):
                break
        delivery.drained()
    assert is_through
    assert {line.split()[-1] for line in sent(between)[0]} == {str(NEW_YEAR + 6 * 3600)}
    assert in_influx(influx) == in_sqlite(tmp_path)


def test_an_outage_keeps_the_outbox_small_and_ends_with_the_newest_points(
    tmp_path, settings, influx, between
):
    between.answer = lambda path, body: (503, b"down")
    with running(tmp_path, settings):
        for hour in range(60):
            stores.write(tmp_path, PAIR, level(hour, 3), start=NEW_YEAR + 3600 * hour, live=True)
    with running(tmp_path, settings) as delivery:
        status = delivery.until(lambda status: status.error and status.depth == 2 * 62 + 1)
        assert "503 down" in status.error
        assert stores.execute(tmp_path, "SELECT count(*) FROM outbox") == [(2,)]
        between.answer = lambda path, body: None
        delivery.drained()
    assert sent(between)[0][0].endswith(f" {NEW_YEAR + 61 * 3600}")
    assert in_influx(influx) == in_sqlite(tmp_path)


def test_nothing_is_kept_without_influxdb_and_everything_is_sent_once_it_is_back(
    tmp_path, settings, influx
):
    stores.write(tmp_path, PAIR, level(1))
    deliver(tmp_path, settings)
    with running(tmp_path, None) as delivery:
        stores.write(tmp_path, PAIR, level(2))
        assert delivery.status() is None
        assert stores.execute(tmp_path, "SELECT * FROM outbox") == []
    deliver(tmp_path, settings)
    assert {row[2] for row in in_influx(influx)} == {2}


def test_a_restart_or_another_address_of_the_same_database_sends_nothing_again(
    tmp_path, settings, between
):
    stores.write(tmp_path, PAIR, level(1))
    deliver(tmp_path, settings)
    between.requests.clear()
    deliver(tmp_path, settings)
    deliver(tmp_path, replace(settings, url=settings.url.replace("127.0.0.1", "localhost")))
    assert sent(between) == []


@pytest.mark.parametrize("loss", ["dropped", "emptied", "restored"])
def test_a_database_that_loses_points_is_filled_again_while_running(
    tmp_path, settings, influx, loss
):
    stores.write(tmp_path, PAIR, level(1))
    with running(tmp_path, settings) as delivery:
        delivery.drained()
        ((marker,),) = stores.execute(tmp_path, "SELECT confirmed FROM destination")
        stores.write(tmp_path, PAIR, level(2), start=NEW_YEAR + 8 * 3600)
        delivery.drained()
        ((latest,),) = stores.execute(tmp_path, "SELECT confirmed FROM destination")
        if loss == "dropped":
            influx.execute(f"DROP DATABASE {quoted(settings)}")
        else:
            influx.execute(f"DELETE FROM recovered WHERE time >= {NEW_YEAR + 8 * 3600}s")
            since = marker if loss == "restored" else 0
            influx.execute(f"DELETE FROM fedsense_marker WHERE time > {since}s")
        confirmed = "SELECT 1 FROM destination WHERE confirmed > ?"
        delivery.until(lambda _: stores.execute(tmp_path, confirmed, latest))
        delivery.drained()
    assert in_influx(influx) == in_sqlite(tmp_path)


def test_a_restored_store_brings_influxdb_back_into_line(tmp_path, settings, influx):
    folder = tmp_path / "state"
    stores.write(folder, PAIR, level(1))
    deliver(folder, settings)
    shutil.copytree(folder, tmp_path / "backup")
    stores.write(folder, PAIR, level(2))
    deliver(folder, settings)
    deliver(tmp_path / "backup", settings)
    assert in_influx(influx) == in_sqlite(tmp_path / "backup")


def test_a_store_that_comes_back_replaces_what_its_stand_in_wrote(tmp_path, settings, influx):
    for name, value in (("first", 1), ("stand-in", 2)):
        stores.write(tmp_path / name, PAIR, level(value))
        deliver(tmp_path / name, settings)
    for name in ("first", "stand-in"):
        deliver(tmp_path / name, settings)
        assert in_influx(influx) == in_sqlite(tmp_path / name)


@pytest.mark.parametrize("shards", [(0, 0), (0, 1)])
def test_two_stores_share_a_database_without_sending_everything_again(
    tmp_path, settings, between, shards
):
    folders = [tmp_path / station.sensor for station in PAIR]
    for folder, station in zip(folders, PAIR, strict=True):
        stores.write(folder, [station], level(1, 10, 1))
    with running(folders[0], settings, shards[0]) as first:
        first.drained()
        deliver(folders[1], settings, shards[1])
        between.requests.clear()
        stores.write(folders[0], PAIR[:1], level(2, 1, 1))
        first.drained()
    if shards[0] != shards[1]:
        for folder, shard in zip(folders, shards, strict=True):
            deliver(folder, settings, shard)
    assert [len(lines) for lines in sent(between)] == [1]


def test_a_lost_reply_is_not_taken_for_a_lost_database(tmp_path, settings, influx, between):
    stores.write(tmp_path, PAIR, level(1))

    def lose_one_reply(path, body):
        if body.startswith("fedsense_marker"):
            influx.write([body])
            between.answer = lambda path, body: None
            return 504, b"timeout"
        return None

    with running(tmp_path, settings) as delivery:
        delivery.drained()
        between.requests.clear()
        between.answer = lose_one_reply
        stores.write(tmp_path, PAIR, level(2, 1), start=NEW_YEAR + 10 * 3600)
        delivery.drained()
    assert [len(lines) for lines in sent(between)] == [2, 2]


def test_a_token_that_only_writes_fills_a_new_or_dropped_database(
    tmp_path, settings, influx, between
):
    write_only(between)
    stores.write(tmp_path, PAIR, level(1))
    deliver(tmp_path, replace(settings, database=f"first {tmp_path.name}"))
    with running(tmp_path, settings) as delivery:
        delivery.drained()
        assert in_influx(influx) == in_sqlite(tmp_path)
        influx.execute(f"DROP DATABASE {quoted(settings)}")
        stores.write(tmp_path, PAIR, level(2, 1), start=NEW_YEAR + 10 * 3600)
        delivery.drained()
    assert in_influx(influx) == in_sqlite(tmp_path)
    between.requests.clear()
    deliver(tmp_path, settings)
    assert sent(between) == []


def test_a_relay_that_answers_every_query_with_nothing_is_not_filled_again_and_again(
    tmp_path, settings, influx, between
):
    influx.create_database()
    between.answer = lambda path, body: (200, b'{"results":[]}') if "SELECT" in path else None
    stores.write(tmp_path, PAIR, level(1))
    for _ in range(3):
        deliver(tmp_path, settings)
    assert len(sent(between)) == 1


@pytest.mark.parametrize("readable", [True, False])
def test_a_slot_keeps_its_tag_when_its_sensor_changes_region(
    tmp_path, settings, influx, between, readable
):
    if not readable:
        write_only(between)
    with running(tmp_path, settings) as delivery:
        for turn, region in enumerate([5, 0, 6, 6]):
            stores.write(tmp_path, PAIR, level(turn, 10 * turn + 10), live=True)
            delivery.drained()
            stores.execute(tmp_path, "UPDATE sensors SET region = ? WHERE name = 'a'", region)
    assert in_influx(influx) == in_sqlite(tmp_path)
    (newest,) = influx.query("SELECT last(value), region FROM recovered WHERE sensor = 'a'")
    assert newest["values"][0][2] == "6"


def test_a_slot_keeps_its_tag_when_the_state_is_lost(tmp_path, settings, influx):
    stores.write(tmp_path / "lost", PAIR, level(1))
    deliver(tmp_path / "lost", settings)
    stores.write(tmp_path / "new", PAIR[::-1], level(2, 20))
    deliver(tmp_path / "new", settings)
    assert in_influx(influx) == in_sqlite(tmp_path / "new")


@pytest.mark.parametrize("live", [True, False])
def test_a_reading_that_the_store_has_lost_is_not_replaced_by_an_estimate(
    tmp_path, settings, influx, live
):
    heard = np.broadcast_to(np.arange(10) < 6, (2, 10))
    stores.write(tmp_path / "lost", PAIR, level(1), reported=heard, provisional=0)
    deliver(tmp_path / "lost", settings)
    with running(folder := tmp_path / "new", settings) as delivery:
        for resent, expected in ((0, [1] * 6 + [2] * 4), (3, [2] * 3 + [1] * 3 + [2] * 4)):
            heard = np.broadcast_to(np.arange(10) < resent, (2, 10))
            stores.write(folder, PAIR, level(2), reported=heard, provisional=0, live=live)
            delivery.drained()
            assert [row[2] for row in in_influx(influx)] == expected * 2


def test_live_points_soon_need_no_query(tmp_path, settings, between):
    stores.write(tmp_path, PAIR, level(1))
    deliver(tmp_path, settings)
    with running(tmp_path, settings) as delivery:
        between.requests.clear()
        for hour in range(5, 10):
            stores.write(tmp_path, PAIR, level(1, 6), start=NEW_YEAR + 3600 * hour, live=True)
            delivery.drained()
    assert sum("recovered" in path for path, _ in between.requests) == 2  # once for each region


def test_a_shard_adds_to_a_sensor_that_has_left_but_overwrites_nothing(tmp_path, settings, influx):
    old, new, sensor = tmp_path / "old", tmp_path / "new", PAIR[:1]
    stores.write(old, sensor, level(1, 10, 1), provisional=0)
    deliver(old, settings)
    stores.write(old, sensor, level(1, 15, 1), start=NEW_YEAR - 5 * 3600, provisional=0)
    stores.write(new, sensor, level(2, 10, 1), start=NEW_YEAR + 5 * 3600, provisional=0)
    for folder in (new, old):
        stores.execute(folder, "UPDATE sensors SET region = 1, own = ?", folder == new)
        deliver(folder, settings)
    assert [row[2] for row in in_influx(influx)] == [1] * 10 + [2] * 10


def save_rounds(folder, numbers, time):
    with closing(state.connect(folder)) as db:
        for number in numbers:
            db.execute(
                "INSERT INTO rounds (job, number, time, sites, loss, accuracy, epsilon) "
                "VALUES ('x, rays', ?, ?, 2, 0.5, 0.8, ?)",
                (number, time, number / 10),
            )


def test_training_rounds_are_sent_once_and_again_only_to_a_new_database(
    tmp_path, settings, influx, between
):
    def epsilons(client):
        return sorted(row[1] for row in client.query("SELECT epsilon FROM training")[0]["values"])

    save_rounds(tmp_path, [1, 2], NEW_YEAR)
    deliver(tmp_path, settings)
    with running(tmp_path, settings) as delivery:
        delivery.drained()
        save_rounds(tmp_path, [3], NEW_YEAR)  # just before the aggregator stops
    assert epsilons(influx) == [0.1, 0.2, 0.3]
    assert sum(body.count("training,") for _, body in between.requests) == 3
    other = replace(settings, database=quote(tmp_path.name))
    deliver(tmp_path, other)
    with closing(Influx(other)) as client:
        assert epsilons(client) == [0.1, 0.2, 0.3]
        (tmp_path / state.FILE).unlink()
        save_rounds(tmp_path, [4, 5, 6], NEW_YEAR + 1)
        deliver(tmp_path, other)
        assert len(epsilons(client)) == 6


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 5))))
def test_merged_ranges_hold_the_same_slots_and_none_twice(spans):
    ranges = [outbox.Range(1, 60 * first, 60 * (first + length)) for first, length in spans]

    def slots(ranges):
        return [time for each in ranges for time in range(each.last, each.first - 1, -60)]

    assert slots(outbox.merged(ranges, 60)) == sorted(set(slots(ranges)), reverse=True)
