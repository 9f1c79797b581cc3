"""Each sensor's newest forecast, its chance of passing a limit, and how forecasts have done."""

import math
import sqlite3
from bisect import bisect_left
from collections.abc import Sequence

from msgspec import Struct

from aggregator.archive.catalogue import Signal
from aggregator.archive.reader import Archive
from aggregator.archive.selection import EARLIEST, LATEST, Selection
from fedsense.errors import InputError
from fedsense.recovery.forecasting import chance_above


class Forecast(Struct, frozen=True):
    """It rests on the slots before `issued`. `low` and `high` bound the 90% interval.

    `chance` is that of each slot being above the limit, if one was given.
    """

    sensor: str
    latitude: float | None
    longitude: float | None
    issued: int
    time: Sequence[int]
    value: Sequence[float]
    low: Sequence[float]
    high: Sequence[float]
    chance: Sequence[float] | None


class ForecastScore(Struct, frozen=True):
    """Mean absolute errors of `count` recent forecasts, for the slot that ends `ahead` seconds on.

    `coverage` is the share of readings that were inside the 90% interval.
    """

    ahead: int
    count: int
    error: float
    last_reading_error: float
    coverage: float


class StoredForecast(Struct, frozen=True):
    signal: Signal
    limit: float | None
    forecasts: list[Forecast]
    scores: list[ForecastScore]


def outlook(archive: Archive, selection: Selection, limit: float | None = None) -> StoredForecast:
    if limit is not None and not math.isfinite(limit):
        raise InputError("a limit must be a number")
    query, found = archive.resolve(selection), []
    sensors = {sensor.id: sensor for sensor in query.sensors if sensor.active}
    start = EARLIEST if selection.start is None else selection.start
    stop = LATEST if selection.stop is None else selection.stop
    with archive.connect() as db:
        if db.execute("PRAGMA user_version").fetchone() == (1,):
            return StoredForecast(query.signal, limit, [], [])
        for number, times, table in archive.source.forecasts(db, query.signal, [*sensors.values()]):
            sensor, part = sensors[number], slice(*(bisect_left(times, t) for t in (start, stop)))
            if times[part]:
                chance = None if limit is None else chance_above(table[:, part], limit).tolist()
                value, low, high = table[:, part].tolist()
                where = sensor.name, sensor.latitude, sensor.longitude
                found.append(Forecast(*where, times[0], times[part], value, low, high, chance))
        return StoredForecast(query.signal, limit, found, _scores(db, query.signal.name))


def _scores(db: sqlite3.Connection, signal: str) -> list[ForecastScore]:
    rows = db.execute(
        "SELECT ahead, sum(count), sum(error), sum(last_reading_error), sum(covered) "
        "FROM forecast_scores WHERE signal = ? AND count GROUP BY ahead ORDER BY ahead",
        (signal,),
    )
    return [
        ForecastScore(ahead, n, error / n, last / n, covered / n)
        for ahead, n, error, last, covered in rows
    ]
