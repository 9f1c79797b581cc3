"""Reading recovered series, a bounded piece at a time.

Each piece has a connection of its own, so a slow reader never holds up the writer's checkpoints.
"""

import sqlite3
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import tzinfo
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple, replace

from aggregator import status
from aggregator.archive import catalogue, means
from aggregator.archive.calendar import Calendar
from aggregator.archive.catalogue import Signal, StoredSensor
from aggregator.archive.selection import EARLIEST, LATEST, Selection, round_step
from aggregator.archive.sources import AllShards, OwnStore, SeriesSource
from aggregator.store import positions, schema
from aggregator.store.positions import FormerPosition
from fedsense.errors import InputError, OperationError
from fedsense.readings.quality import Quality
from fedsense.timeline.slots import Step
from fedsense.timeline.zones import UTC

if TYPE_CHECKING:
    from aggregator.settings import AggregatorSettings

_PIECE = 100_000  # slots, over all of a piece's sensors
_MOST_SENSORS = 100  # in a piece; InfluxDB is sent their names
_SLOTS = """
    SELECT time, value, low, high, reported, final, quality, observed FROM series
    WHERE sensor = ? AND time >= ? AND time < ? ORDER BY time
"""
# Only the aggregator migrates its file, so a reader may meet version 1.
_AS_VERSION_2 = """
    CREATE TEMP VIEW series AS SELECT *, 'filled' AS quality, NULL AS observed FROM main.series;
    CREATE TEMP VIEW signals AS SELECT *, NULL AS kind FROM main.signals;
    CREATE TEMP TABLE former_positions (sensor, until, latitude, longitude);
    CREATE TEMP TABLE bounds (signal, continues_as, since, until)
"""


class SeriesRun(Struct, frozen=True):
    """Points of one sensor, in columns. `low` and `high` bound the 90% interval.

    `reported` is the share of a point's slots in which the sensor had a reading, and `observed` is
    what arrived. Of several slots, `quality` is `mixed` unless they agree, and `observed` is the
    mean of the readings that are not suspect. A point that is not `final` is provisional. Times are
    seconds since 1970. The position is the sensor's at those times.
    """

    sensor: str
    region: int
    time: Sequence[int]
    value: Sequence[float]
    low: Sequence[float]
    high: Sequence[float]
    reported: Sequence[float]
    final: Sequence[bool]
    quality: Sequence[Quality | Literal["mixed"]]
    observed: Sequence[float | None]
    latitude: float | None
    longitude: float | None

    @property
    def columns(self) -> tuple[Sequence[Any], ...]:
        return astuple(self)[2:-2]

    def part(self, points: slice) -> "SeriesRun":
        columns = zip(self.__struct_fields__[2:-2], self.columns, strict=True)
        return replace(self, **{name: column[points] for name, column in columns})


class Query(NamedTuple):
    """A `Selection`, checked and resolved against the store."""

    signal: Signal
    sensors: list[StoredSensor]
    start: int
    stop: int
    every: Step
    zone: tzinfo = UTC


class Archive:
    def __init__(self, folder: Path, source: SeriesSource) -> None:
        self.folder, self.source = folder, source

    @classmethod
    def of_folder(cls, folder: Path) -> "Archive":
        archive = cls(folder, OwnStore())
        with archive.connect() as db:
            if len(status.read(db)) > 1:
                raise InputError(f"{folder} holds one shard's series only. Give its config file")
        return archive

    @classmethod
    def of_aggregator(cls, settings: "AggregatorSettings") -> "Archive":
        if settings.shard.count == 1:
            return cls(settings.state, OwnStore())
        if settings.influxdb is None:
            raise InputError("reading the series of several shards needs `influxdb`")
        from aggregator.store.influx import Influx  # slow to import

        return cls(settings.state, AllShards(Influx(settings.influxdb)))

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(schema.connect_readonly(self.folder)) as db:
                db.execute("PRAGMA temp_store = MEMORY")
                if db.execute("PRAGMA user_version").fetchone() == (1,):
                    db.executescript(_AS_VERSION_2)
                yield db
        except sqlite3.DatabaseError as error:
            raise OperationError(f"cannot read {self.folder / schema.FILE}: {error}") from error

    def signals(self) -> list[Signal]:
        with self.connect() as db:
            return [self._dated(db, signal) for signal in catalogue.signals(db).values()]

    def resolve(self, selection: Selection) -> Query:
        start = EARLIEST if selection.start is None else selection.start
        stop = LATEST if selection.stop is None else selection.stop
        if start >= stop:
            raise InputError("the range must start before it ends")
        with self.connect() as db:
            signal = self._dated(db, catalogue.signal(db, selection.signal))
            sensors = catalogue.sensors(db, signal.name, selection.sensors, selection.regions)
        step = Step(signal.step)
        if selection.every and not step.seconds <= selection.every.seconds <= LATEST:
            raise InputError(f"`every` must be from the signal's step, {step}, to 285 years")
        if signal.first is None or signal.last is None:
            return Query(signal, sensors, 0, 0, selection.every or step, selection.zone)
        start, stop = max(start, signal.first), min(stop, step.start(step.slot(signal.last) + 1))
        if selection.last is not None:
            slots = max(1, selection.last.seconds // step.seconds)
            start = step.start(max(step.slot(start - 1) + 1, step.slot(stop - 1) + 1 - slots))
        wanted = (stop - start) / selection.points if selection.points else 0
        every = selection.every or round_step(step, wanted)
        return Query(signal, sensors, start, stop, every, selection.zone)

    def snapshot(self, signal: str | None, time: int | None) -> Query:
        """The query for the one slot that holds `time`, or for the newest."""
        query = self.resolve(Selection(signal))
        slot = query.every.slot(query.stop - 1 if time is None else time)
        return query._replace(start=query.every.start(slot), stop=query.every.start(slot + 1))

    def read(self, query: Query) -> Iterator[SeriesRun]:
        """The query's points, by sensor and then by time. A long series comes in several runs."""
        step, every = Step(query.signal.step), query.every
        slots = max(1, (query.stop - query.start + every.seconds) // step.seconds)
        together = min(max(_PIECE // slots, 1), _MOST_SENSORS)
        length = max(_PIECE * step.seconds, every.seconds) + 2 * every.seconds
        calendar = Calendar(every, UTC if every == step else query.zone)
        for index in range(0, len(query.sensors), together):
            piece = query._replace(sensors=query.sensors[index : index + together])
            start: int | None = query.start
            while start is not None and start < query.stop:
                stop = query.stop
                if start + length < stop:
                    stop = calendar.edges(start + length, start + length + 1)[0]
                with self.connect() as db:
                    runs = self._read_piece(db, piece._replace(start=start, stop=stop))
                    skip = not runs and stop < query.stop
                    start = self.source.first(db, query.signal.name, stop) if skip else stop
                yield from runs

    def _read_piece(self, db: sqlite3.Connection, piece: Query) -> list[SeriesRun]:
        signal, sensors, start, stop, every, zone = piece
        self.source.load(db, signal.name, sensors, start, stop)
        select = _SLOTS
        if str(every) != signal.step:
            select = means.query(db, signal.kind)
            edges = Calendar(every, zone).edges(start, stop)
            db.execute("CREATE TEMP TABLE spans (start INTEGER PRIMARY KEY, stop INTEGER)")
            db.executemany("INSERT INTO spans VALUES (?, ?)", pairwise(edges))
        runs: list[SeriesRun] = []
        moves = positions.former(db)
        for sensor in sensors:
            rows = db.execute(select, (sensor.id, start, stop)).fetchall()
            if rows:
                time, value, low, high, reported, final, quality, observed = zip(*rows, strict=True)
                figures = value, low, high, reported, list(map(bool, final)), quality, observed
                position = sensor.latitude, sensor.longitude
                run = SeriesRun(sensor.name, sensor.region, time, *figures, *position)
                runs += _by_position(run, moves[sensor.id]) if sensor.id in moves else [run]
        return runs

    def _dated(self, db: sqlite3.Connection, signal: Signal) -> Signal:
        first, last = self.source.first(db, signal.name), self.source.last(db, signal.name)
        return replace(signal, first=first, last=last)


def _by_position(run: SeriesRun, former: list[FormerPosition]) -> Iterator[SeriesRun]:
    first = 0
    for until, latitude, longitude in former:
        if (stop := bisect_left(run.time, until)) > first:
            yield replace(run.part(slice(first, stop)), latitude=latitude, longitude=longitude)
            first = stop
    if first < len(run.time):
        yield run.part(slice(first, None))
