"""What a report says of each sensor. Measured-only and gap-filled figures stand side by side."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import groupby, pairwise

import numpy as np
from msgspec import Struct
from scipy.special import ndtr

from aggregator.archive.formats import iso
from aggregator.archive.reader import Archive, Query, SeriesRun
from aggregator.archive.selection import Selection
from aggregator.reports.averages import Z90, Averages, edges, hourly
from aggregator.reports.limits import DAY, EIGHT_HOURS, YEAR, Limit, period
from fedsense.arrays import Floats, Integers
from fedsense.errors import InputError
from fedsense.timeline.slots import HOUR, Step
from fedsense.timeline.zones import UTC

PERCENTILES = 50.0, 90.0, 98.0, 99.0, 100.0
MONTH = Step("1mo")

_REACH = 7 * HOUR.seconds  # of the first 8-hour means, before the report's start
_MOST_PERIODS = 20_000_000  # of one length, for one sensor
_PERSISTENCE = 86_400  # seconds for which an error that slots have in common lasts


class Mean(Struct, frozen=True):
    """A mean is None where under 75% of its period has values."""

    period: str
    capture: float
    measured: float | None
    filled: float | None


class Day(Mean, frozen=True):
    """With the highest of the rolling 8-hour means that end in the day."""

    measured_max_8h: float | None
    filled_max_8h: float | None


class Percentile(Struct, frozen=True):
    over: str
    percentile: float
    measured: float | None
    filled: float | None


class Count(Struct, frozen=True):
    """Periods above a limit, in one calendar year or, with no `year`, in the whole report.

    `exceedances` of `periods` is by the gap-filled series, with its 90% interval. A count is None
    if no period has enough values to be judged.
    """

    limit: str
    year: int | None
    exceedances: int | None
    low: int | None
    high: int | None
    periods: int
    measured_exceedances: int | None
    measured_periods: int
    allowed: int | None


class SensorReport(Struct, frozen=True):
    """The four figures from `exceedances` on are of the first limit, if there is one."""

    sensor: str
    latitude: float | None
    longitude: float | None
    capture: float
    measured_mean: float | None
    filled_mean: float | None
    exceedances: int | None
    exceedances_low: int | None
    exceedances_high: int | None
    measured_exceedances: int | None
    counts: list[Count]
    percentiles: list[Percentile]
    months: list[Mean]
    days: list[Day]


class SignalReport(Struct, frozen=True):
    signal: str
    unit: str
    timezone: str
    start: str
    stop: str
    limits: list[Limit]
    sensors: list[SensorReport]


def build(
    archive: Archive,
    selection: Selection,
    limits: Sequence[Limit],
    percentiles: Sequence[float] = PERCENTILES,
) -> SignalReport:
    query = archive.resolve(selection._replace(every=None, points=None))
    signal, step = query.signal, Step(query.signal.step)
    if signal.first is None or signal.last is None:
        raise InputError(f"{signal.name} has no values yet. `fedsense status` says why")
    if query.start >= query.stop:
        span = f"{iso(signal.first, query.zone)} to {iso(signal.last, query.zone)}"
        raise InputError(f"nothing matches. {signal.name} has values from {span}")
    if signal.kind in ("angle", "decibels"):
        raise InputError(f"{signal.name} has no arithmetic mean. Use `fedsense query --every`")
    if not all(0 <= percentile <= 100 for percentile in percentiles):
        raise InputError("a percentile must be from 0 to 100")
    for limit in limits:
        if period(limit.over).seconds < step.seconds or (
            period(limit.over) == EIGHT_HOURS and step.seconds > HOUR.seconds
        ):
            raise InputError(f"{limit.name} can't be judged from slots of {step}")
        if (query.stop - query.start) / period(limit.over).seconds > _MOST_PERIODS:
            raise InputError(f"{limit.name} has too many periods. Give --from and --to")
    if step.seconds >= DAY.seconds:  # such a slot is a day or month of UTC, and can't be divided
        query = query._replace(zone=UTC)
    runs = archive.read(query._replace(start=query.start - _REACH))
    found = {
        name: _SensorFigures(query, name, list(own)).report(limits, percentiles)
        for name, own in groupby(runs, lambda run: run.sensor)
    }
    sensors = [
        found.get(s.name) or _SensorFigures(query, s.name, []).report(limits, percentiles)
        for s in query.sensors
    ]
    ends = iso(query.start, query.zone), iso(query.stop, query.zone)
    return SignalReport(signal.name, signal.unit, str(query.zone), *ends, list(limits), sensors)


class _SensorFigures:
    def __init__(self, query: Query, sensor: str, runs: list[SeriesRun]) -> None:
        self._sensor, self._step, self._zone = sensor, Step(query.signal.step), query.zone
        self._start, self._stop = query.start, query.stop
        before = query.start - _REACH
        self._position = next(((r.latitude, r.longitude) for r in runs[-1:]), (None, None))
        slots = Averages.of_slots(runs, self._step)
        self._slots = self._base = slots.between(self._start, self._stop)
        self._max_8h: Averages | None = None
        self._means = cache(self._means_over)
        if self._step.seconds <= HOUR.seconds:
            self._base = hourly(self._slots, self._zone, self._start, self._stop)
            rolling = hourly(slots, self._zone, before, self._stop).rolling(8)
            within = rolling.between(int(self._base.times[0]), self._stop)
            self._max_8h = within.highest(self._edges(DAY), DAY.seconds)

    def report(self, limits: Sequence[Limit], percentiles: Sequence[float]) -> SensorReport:
        whole = self._slots.over(np.array([self._start, self._stop]), self._stop - self._start)
        counts = [count for limit in limits for count in self._counts(limit)]
        first = counts[0] if counts else None
        return SensorReport(
            self._sensor,
            *self._position,
            float(whole.capture[0]),
            _optional(whole.measured)[0],
            _optional(whole.filled)[0],
            first.exceedances if first else None,
            first.low if first else None,
            first.high if first else None,
            first.measured_exceedances if first else None,
            counts,
            self._percentiles(percentiles),
            [Mean(*row) for row in self._rows(MONTH, len("2025-01"))],
            self._days(),
        )

    def _edges(self, every: Step) -> Integers:
        return edges(every, self._zone, self._start, self._stop)

    def _means_over(self, every: Step) -> Averages:
        parts = self._slots if every.seconds % HOUR.seconds and not every.months else self._base
        return parts.over(self._edges(every), every.seconds)

    def _rows(
        self, every: Step, letters: int
    ) -> list[tuple[str, float, float | None, float | None]]:
        if every.seconds < self._step.seconds:
            return []
        means = self._means(every)
        labels = (iso(time, self._zone)[:letters] for time in means.times.tolist())
        figures = means.capture.tolist(), _optional(means.measured), _optional(means.filled)
        return list(zip(labels, *figures, strict=True))

    def _days(self) -> list[Day]:
        rows, peaks = self._rows(DAY, len("2025-01-31")), self._max_8h
        if peaks is None:
            return [Day(*row, None, None) for row in rows]
        highest = zip(_optional(peaks.measured), _optional(peaks.filled), strict=True)
        return [Day(*row, *pair) for row, pair in zip(rows, highest, strict=True)]

    def _percentiles(self, wanted: Sequence[float]) -> list[Percentile]:
        tables = {str(max(HOUR, self._step, key=lambda step: step.seconds)): self._base}
        if self._step.seconds < DAY.seconds:
            tables[str(DAY)] = self._means(DAY)
        return [
            Percentile(over, *row)
            for over, means in tables.items()
            for row in zip(
                wanted, _ranked(means.measured, wanted), _ranked(means.filled, wanted), strict=True
            )
        ]

    def _counts(self, limit: Limit) -> list[Count]:
        over = period(limit.over)
        means = self._max_8h if over == EIGHT_HOURS and self._max_8h else self._means(over)
        counts, years = [_count(means, limit, None)], self._edges(YEAR).tolist()
        for start, stop in pairwise(years):
            year = int(iso(start, self._zone)[:4])
            counts.append(_count(means.between(start, stop), limit, year))
        return counts


def _count(means: Averages, limit: Limit, year: int | None) -> Count:
    count, (low, high) = int(np.sum(means.filled > limit.level)), _interval(means, limit.level)
    periods, measured = (int(np.sum(~np.isnan(v))) for v in (means.filled, means.measured))
    return Count(
        limit.name,
        year,
        count if periods else None,
        min(low, count) if periods else None,
        max(high, count) if periods else None,
        periods,
        int(np.sum(means.measured > limit.level)) if measured else None,
        measured,
        None if year is None else limit.allowed,
    )


def _interval(means: Averages, level: float) -> tuple[int, int]:
    """A 90% interval for the number of true means above `level`, which is taken to be normal.

    Periods that are close in time err together, by as much as their error is a common one.
    """
    error = np.nan_to_num(means.error)
    chance = np.where(means.filled > level, 1.0, 0.0)
    unsure = (error > 0) & ~np.isnan(means.filled)
    chance[unsure] = ndtr((means.filled[unsure] - level) / error[unsure])
    variance = chance * (1 - chance)
    common = np.zeros(len(chance))
    common[unsure] = np.sqrt(variance[unsure]) * means.common_error[unsure] / error[unsure]
    _, block = np.unique(means.times // _PERSISTENCE, return_inverse=True)
    together = np.sum(np.bincount(block, common) ** 2) - np.sum(common**2)
    reach = Z90 * math.sqrt(max(variance.sum() + together, 0))
    periods = int(np.sum(~np.isnan(means.filled)))
    return max(round(chance.sum() - reach), 0), min(round(chance.sum() + reach), periods)


def _ranked(values: Floats, percentiles: Sequence[float]) -> list[float | None]:
    known = values[~np.isnan(values)]
    return _optional(np.percentile(known if known.size else [np.nan], percentiles))


def _optional(values: Floats) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
