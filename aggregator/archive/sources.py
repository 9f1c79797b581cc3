"""Where series come from. Either source leaves them in a table called `series`, for one SQL."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from aggregator.archive.catalogue import Signal, StoredSensor
from aggregator.archive.selection import EARLIEST, LATEST
from aggregator.store import bounds, forecasts
from fedsense.arrays import Floats
from fedsense.timeline.slots import Step

if TYPE_CHECKING:
    from aggregator.store.influx import Influx

Forecasts = Iterator[tuple[int, list[int], Floats]]
"""A sensor's id, its forecast's times, and (3, slots) value, low and high."""

_BEHIND = 86_400  # seconds
_SPAN = "signal = $signal AND time >= $start AND time < $stop"


class SeriesSource(Protocol):
    def first(self, db: sqlite3.Connection, signal: str, start: int = EARLIEST) -> int | None:
        """The time of the signal's oldest slot from `start` on."""

    def last(self, db: sqlite3.Connection, signal: str) -> int | None:
        """The time of its newest."""

    def load(
        self,
        db: sqlite3.Connection,
        signal: str,
        sensors: Sequence[StoredSensor],
        start: int,
        stop: int,
    ) -> None:
        """See that `series` on this fresh connection holds these sensors' slots."""

    def forecasts(
        self, db: sqlite3.Connection, signal: Signal, sensors: Sequence[StoredSensor]
    ) -> Forecasts:
        """The newest of each sensor that has one, in the order given."""


class OwnStore:
    """A lone aggregator's SQLite file, which has everything already."""

    def first(self, db: sqlite3.Connection, signal: str, start: int = EARLIEST) -> int | None:
        return self._end(db, "min", signal, start)

    def last(self, db: sqlite3.Connection, signal: str) -> int | None:
        return self._end(db, "max", signal, EARLIEST)

    def load(
        self,
        db: sqlite3.Connection,
        signal: str,
        sensors: Sequence[StoredSensor],
        start: int,
        stop: int,
    ) -> None:
        pass

    def forecasts(
        self, db: sqlite3.Connection, signal: Signal, sensors: Sequence[StoredSensor]
    ) -> Forecasts:
        newest = "SELECT issued, step, estimate FROM forecasts WHERE sensor = ? ORDER BY 1 DESC"
        for sensor in sensors:
            for row in db.execute(f"{newest} LIMIT 1", (sensor.id,)):
                yield sensor.id, *forecasts.unpack(*row)

    def _end(self, db: sqlite3.Connection, end: str, signal: str, start: int) -> int | None:
        each = f"SELECT {end}(time) FROM series WHERE sensor = sensors.id AND time >= ?"
        query = f"SELECT {end}(({each})) FROM sensors WHERE signal = ?"
        time: int | None = db.execute(query, (start, signal)).fetchone()[0]
        return time


class AllShards:
    """The InfluxDB that shards share. Its points go to a temporary table that hides the file's."""

    def __init__(self, influx: "Influx") -> None:
        self._influx = influx

    def first(self, db: sqlite3.Connection, signal: str, start: int = EARLIEST) -> int | None:
        return min(self._ends(db, "first", signal, start), default=None)

    def last(self, db: sqlite3.Connection, signal: str) -> int | None:
        return max(self._ends(db, "last", signal, EARLIEST), default=None)

    def load(
        self,
        db: sqlite3.Connection,
        signal: str,
        sensors: Sequence[StoredSensor],
        start: int,
        stop: int,
    ) -> None:
        from aggregator.store.influx import any_sensor  # slow to import

        ids = {sensor.name: sensor.id for sensor in sensors}
        tag, start, stop = _in_influxdb(db, signal, start, stop)
        condition, names = any_sensor(list(ids))
        parts = self._influx.query_span(
            "SELECT value, low, high, reported, quality, observed FROM provisional, recovered "
            f"WHERE {_SPAN} AND {condition} GROUP BY sensor",
            {"signal": tag, **names},
            start,
            stop,
        )
        db.execute("DROP VIEW IF EXISTS temp.series")
        db.execute(
            "CREATE TEMP TABLE series (sensor INTEGER, final INTEGER, time INTEGER, value REAL, "
            "low REAL, high REAL, reported INTEGER, quality TEXT NOT NULL DEFAULT 'filled', "
            "observed REAL, PRIMARY KEY (sensor, time)) WITHOUT ROWID"
        )
        found = [series for part in parts for series in part]
        for series in sorted(found, key=lambda series: series["name"] == "recovered"):
            sensor, final = ids[series["tags"]["sensor"]], series["name"] == "recovered"
            # InfluxDB can't take a field out of a point, so `observed` may outlive its reading.
            db.executemany(
                f"REPLACE INTO temp.series VALUES ({sensor:d}, {final:d}, "
                "?1, ?2, ?3, ?4, ?5, ?6, iif(?5, ?7, NULL))",
                series["values"],
            )

    def forecasts(
        self, db: sqlite3.Connection, signal: Signal, sensors: Sequence[StoredSensor]
    ) -> Forecasts:
        from aggregator.store.influx import MOST_SENSORS, any_sensor  # slow to import

        # A shard that is behind the others has older forecasts, which still cover the present.
        since = (signal.last or 0) - max(_BEHIND, 2 * Step(signal.step).seconds)
        for index in range(0, len(sensors), MOST_SENSORS):
            group = sensors[index : index + MOST_SENSORS]
            condition, names = any_sensor([sensor.name for sensor in group])
            select = f"SELECT issued, value, low, high FROM forecast WHERE {_SPAN} AND {condition}"
            rows: dict[str, list[list[float]]] = defaultdict(list)
            for part in self._influx.query_span(
                f"{select} GROUP BY sensor", {"signal": signal.name, **names}, since, LATEST
            ):
                for series in part:
                    rows[series["tags"]["sensor"]] += series["values"]
            for sensor in group:
                issued = max((row[1] for row in rows[sensor.name]), default=since - 1)
                if issued >= since:
                    table = np.array([row for row in rows[sensor.name] if row[1] == issued], float)
                    yield sensor.id, table[:, 0].astype(int).tolist(), table[:, 2:].T

    def _ends(self, db: sqlite3.Connection, end: str, signal: str, start: int) -> list[int]:
        tag, start, stop = _in_influxdb(db, signal, start, LATEST)
        parts = self._influx.query_span(
            f"SELECT {end}(value) FROM provisional, recovered WHERE {_SPAN}",
            {"signal": tag},
            start,
            stop,
            newest_first=end == "last",
        )
        return [series["values"][0][0] for series in next(filter(None, parts), [])]


def _in_influxdb(
    db: sqlite3.Connection, signal: str, start: int, stop: int
) -> tuple[str, int, int]:
    """The signal's tag, and the part of a span in which that tag's points are at its step."""
    tag, since, until = bounds.of(db, signal)
    return tag, max(start, since or start), min(stop, until or stop)
