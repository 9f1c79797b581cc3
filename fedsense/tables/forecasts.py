"""Forecasting what follows a table, and scoring the method on that table's own past."""

from collections.abc import Iterable
from math import ceil, isfinite
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedsense.arrays import Floats
from fedsense.errors import InputError
from fedsense.readings.kinds import difference
from fedsense.recovery import forecasting
from fedsense.recovery.other_signals import Other
from fedsense.recovery.regions import partition
from fedsense.tables.drawing import plain_parts
from fedsense.tables.filling import believed, check, fit
from fedsense.tables.readings import Readings
from fedsense.tables.results import precision
from fedsense.timeline.slots import Step
from fedsense.timeline.window import Window

_FEWEST_SLOTS = 8  # of history; a judgement
_FEW_GAPS = 0.2  # of a sensor's slots
_STUCK = 12  # equal readings in a row
_BACKTESTS = 8  # each is a whole forecast, so this bounds the cost
_MOST_TESTED = 60  # sensors in a backtest, to keep it quick on a large network


class Backtest(NamedTuple):
    """Errors of forecasts made at earlier `origins`, each from what came before it."""

    origins: int
    mae: float
    last_reading_mae: float
    coverage: float


class FileForecast(NamedTuple):
    """The forecast of one quantity in a file.

    `estimate` is (3, sensors, horizon). It is issued at the start of its first slot.
    """

    readings: Readings
    times: pd.DatetimeIndex
    estimate: Floats

    def table(self, sensors: pd.Index, limit: float | None) -> pd.DataFrame:
        scale = precision(self.estimate[0], self.readings.grid.values, exact=False)
        parts = dict(
            zip(
                ("value", "low", "high"), np.round(self.estimate * scale) / scale + 0.0, strict=True
            )
        )
        if limit is not None:
            parts["chance"] = forecasting.chance_above(self.estimate, limit).round(3)
        rows = {"sensor": np.tile(sensors, len(self.times)), "issued": self.times[0]}
        rows |= {name: part.T.ravel() for name, part in parts.items()}
        return pd.DataFrame(rows, self.times.repeat(len(sensors)))


def forecast_all(
    gathered: list[Readings], horizon: str | int | None, limit: float | None
) -> dict[str, FileForecast]:
    """An outlook for each of the wanted quantities, from the slot after the last with a reading."""
    wanted, grid = [readings for readings in gathered if readings.wanted], gathered[0].grid
    for readings in wanted:
        check(readings, "auto", None)
    if limit is not None and (not isfinite(limit) or len(wanted) > 1 or wanted[0].kind == "angle"):
        raise InputError("a limit is a number, for one quantity that is not a direction")
    slots, end = _slots(horizon, grid.step), max(map(_end, wanted))
    if end < _FEWEST_SLOTS:
        raise InputError(f"a forecast needs {_FEWEST_SLOTS} slots of history, and there are {end}")
    times, everyone = (
        grid.calendar.starts(grid.window.start + end, slots),
        list(range(len(grid.values))),
    )
    outlooks = {}
    for readings in wanted:
        estimate = forecast_from(readings, gathered, everyone, end, slots)
        if len(wanted) > 1:  # nothing is known of a quantity at a sensor that lacks it and a place
            unplaced = np.array([station.latitude is None for station in readings.stations])
            estimate[:, unplaced & np.isnan(readings.grid.values).all(axis=1)] = np.nan
        outlooks[readings.name] = FileForecast(readings, times, estimate)
    return outlooks


def backtest(outlook: FileForecast, gathered: list[Readings]) -> Backtest | None:
    """The score of forecasts from the end of the table's past, or None if that is too short."""
    readings, horizon = outlook.readings, len(outlook.times)
    raw, end = readings.grid.values, _end(readings)
    # A little over a horizon apart, so that the origins fall at different times of day.
    origins = [
        end - horizon - n * (horizon + max(1, horizon // _BACKTESTS)) for n in range(_BACKTESTS)
    ]
    origins = [origin for origin in origins if origin >= max(end // 2, _FEWEST_SLOTS)]
    rows = [row for region in _regions(readings, range(len(raw))) for row in region][:_MOST_TESTED]
    scored = []
    for origin in origins:
        truth, last = (
            raw[rows, origin : origin + horizon],
            pd.DataFrame(raw[rows, :origin].T).ffill(),
        )
        if np.isfinite(raw[rows, :origin]).any():
            value, low, high = forecast_from(readings, gathered, rows, origin, horizon)
            errors, stale = (
                difference(readings.kind, truth, own) for own in (value, last.to_numpy()[-1:].T)
            )
            covered = (low - value <= errors) & (errors <= high - value)
            scored.append(np.abs([errors, stale, covered])[:, np.isfinite(errors + stale)])
    if not sum(own.size for own in scored):
        return None
    return Backtest(len(scored), *map(float, np.hstack(scored).mean(axis=1)))


def forecast_from(
    readings: Readings, gathered: list[Readings], rows: list[int], origin: int, horizon: int
) -> Floats:
    """(3, rows, horizon): the forecast from the slots before `origin`, and nothing after them."""
    step, result = readings.grid.step.seconds, np.full((3, len(readings.stations), horizon), np.nan)
    heard = np.flatnonzero(np.isfinite(readings.grid.values[rows, :origin]).any(axis=0))
    past = slice(
        max(0, min(origin - forecasting.history_needed(step), heard[-1] - _FEWEST_SLOTS)), origin
    )
    values, estimate = _recovered(readings, rows, past)
    place = {row: n for n, row in enumerate(rows)}
    for region in _regions(readings, rows):
        own = [place[row] for row in region]
        others = [plain_parts(other, region, past) for other in gathered if other is not readings]
        result[:, region] = forecasting.forecast(
            values[own],
            estimate[:, own],
            step,
            horizon,
            nonnegative=readings.nonnegative and readings.kind != "angle",
            kind=readings.kind,
            others=[part for parts in others for part in parts.values()],
        )
    if readings.kind == "angle" and np.nanmin(readings.grid.values) < 0:
        result -= 360 * (result[0] > 180)
    return result[:, rows]


def _recovered(readings: Readings, rows: list[int], past: slice) -> tuple[Floats, Floats]:
    """The readings that are believed, and the solver's estimate, of these rows and slots."""
    raw, window = readings.grid.values[rows, past], readings.grid.window
    if readings.kind == "level" and _is_whole(raw):
        return raw, np.array([Other.of(raw).filled] * 3)
    window = Window(window.start + past.start, raw.shape[1], window.step_seconds)
    stations = [readings.stations[row] for row in rows]
    part = readings._replace(
        stations=stations, grid=readings.grid._replace(values=raw, window=window)
    )
    fitted = fit(part, raw, raw, 0.0, "auto")
    return believed(raw, fitted), fitted.estimate


def _is_whole(raw: Floats) -> bool:
    """Whether the solver, which takes most of a forecast's time, would have next to nothing to do:
    every sensor is up to date, gaps are few, and no reading is far out or stuck.
    """
    if np.isnan(raw[:, -1]).any() or (np.isnan(raw).mean(axis=1) > _FEW_GAPS).any():
        return False
    low, high = np.quantile(raw[np.isfinite(raw)], [0.01, 0.99])
    is_far = (raw < low - 2 * (high - low)) | (raw > high + 4 * (high - low))
    # The last reading weighs most, so it must follow on from the one before as others have.
    steps = np.abs(np.diff(raw))
    is_jump = ~(steps[:, -1] <= np.fmax.reduce(steps[:, :-1], axis=1))
    is_stuck = (raw[:, -_STUCK:] == raw[:, -1:]).all(axis=1)
    return not (is_far.any() or is_jump.any() or is_stuck.any())


def _regions(readings: Readings, rows: Iterable[int]) -> list[list[int]]:
    row_of = {readings.stations[row]: row for row in rows}
    return [[row_of[station] for station in region] for region in partition(row_of)]


def _end(readings: Readings) -> int:
    return int(np.flatnonzero(np.isfinite(readings.grid.values).any(axis=0))[-1]) + 1


def _slots(horizon: str | int | None, step: Step) -> int:
    if horizon is None:
        return forecasting.default_horizon(step.seconds)
    if str(horizon).lstrip("-").isdigit():
        slots = int(horizon)
    else:
        slots = ceil(Step(str(horizon)).seconds / step.seconds - 0.02)  # 365d is 12 months
    if not 1 <= slots <= forecasting.MOST_AHEAD:
        raise InputError(
            f"the horizon is {slots:,} slots of {step}, and must be 1 to {forecasting.MOST_AHEAD:,}"
        )
    return slots
