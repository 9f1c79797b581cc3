"""Which points in InfluxDB a batch may replace, and under which `region` tag.

InfluxDB replaces a point only if all its tags match. So a slot that was written before its sensor
changed region must keep the old tag, or queries would count it twice. Two kinds of point are left
alone: one that another shard has written, and one with a reading that this store has lost.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence

from aggregator.store.influx import LATEST, MOST_SENSORS, Influx, any_sensor
from aggregator.store.points import Slot, Stretch

_Key = tuple[int, str, int]  # sensor, measurement, time


class Overwrites:
    def __init__(self, db: sqlite3.Connection, influx: Influx) -> None:
        self._db, self._influx = db, influx
        self._clear_from: dict[int, int] = {}
        """For each sensor, the time from which InfluxDB holds only what this store sent it."""
        self._last_change = 0

    def assign(
        self, stretches: Sequence[Stretch], *, readable: bool, live: bool
    ) -> Iterator[tuple[Stretch, Slot, str]]:
        """Each slot that is to be written, with its tag."""
        if not readable:
            yield from self._from_own_record(stretches)
            return
        held = self._held(stretches, live)
        for stretch in stretches:
            current = str(stretch.region)
            for slot in stretch.slots:
                key = stretch.sensor, slot.measurement, slot.time
                if (tag := held.get(key, current)) is not None:
                    yield stretch, slot, tag

    def _from_own_record(self, stretches: Sequence[Stretch]) -> Iterator[tuple[Stretch, Slot, str]]:
        for stretch in stretches:
            if not stretch.own:
                continue
            former = self._db.execute(
                "SELECT until, region FROM former_regions WHERE sensor = ? AND until IS NOT NULL "
                "ORDER BY rowid",
                (stretch.sensor,),
            ).fetchall()
            for slot in stretch.slots:
                regions = (region for until, region in former if slot.time <= until)
                yield stretch, slot, str(next(regions, stretch.region))

    def _held(self, stretches: Sequence[Stretch], live: bool) -> dict[_Key, str | None]:
        """The points that InfluxDB holds under another tag, and with None, those to leave alone."""
        changes = "SELECT rowid, sensor FROM former_regions WHERE rowid > ? ORDER BY rowid"
        for change, sensor in self._db.execute(changes, (self._last_change,)).fetchall():
            self._clear_from.pop(sensor, None)
            self._last_change = change
        alike: dict[tuple[str, int, bool, int, int], list[Stretch]] = defaultdict(list)
        for stretch in stretches:
            start, stop = stretch.slots[-1].time, LATEST if live else stretch.slots[0].time + 1
            if not stretch.own or start < self._clear_from.get(stretch.sensor, LATEST):
                alike[stretch.signal, stretch.region, stretch.own, start, stop].append(stretch)
        held: dict[_Key, str | None] = {}
        for (_, _, own, start, stop), group in alike.items():
            for index in range(0, len(group), MOST_SENSORS):
                part = group[index : index + MOST_SENSORS]
                held |= (found := dict(self._ask(part, start, stop)))
                if live and own:
                    clear = max((time + 1 for _, _, time in found), default=start)
                    self._clear_from |= {stretch.sensor: clear for stretch in part}
        return held

    def _ask(
        self, stretches: Sequence[Stretch], start: int, stop: int
    ) -> Iterator[tuple[_Key, str | None]]:
        """The `stretches` are of one region."""
        signal, region, own = stretches[0].signal, str(stretches[0].region), stretches[0].own
        ids = {stretch.name: stretch.sensor for stretch in stretches}
        readings = {(s.sensor, slot.time) for s in stretches for slot in s.slots if slot.reported}
        sensors, names = any_sensor(list(ids))
        # A condition on `reported` would cost InfluxDB 1 a pass over all of its series.
        is_complete = stop < LATEST and len(readings) == sum(len(s.slots) for s in stretches)
        which = "AND region != $region" if own and is_complete else ""
        parts = self._influx.query_span(
            "SELECT reported, quality FROM recovered, provisional WHERE signal = $signal "
            f"AND {sensors} AND time >= $start AND time < $stop {which} GROUP BY sensor, region",
            {"signal": signal, **names, **({"region": region} if which else {})},
            start,
            stop,
        )
        for series in (series for part in parts for series in part):
            sensor, tag = ids[series["tags"]["sensor"]], series["tags"]["region"]
            for time, reported, quality in series["values"]:
                # A point with no quality is from version 0.1, which kept revisions in `repaired`.
                # The shard that wrote it has the best value, even if the sensor has left since.
                another_shards = not own and quality is not None
                if another_shards or (reported and (sensor, time) not in readings):
                    yield (sensor, series["name"], time), None
                elif tag != region:
                    yield (sensor, series["name"], time), tag
