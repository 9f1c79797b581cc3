"""Writing the operator's series. Call these inside `database.transaction`."""

import math
import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from aggregator.store import bounds, outbox
from aggregator.store.matrices import read_matrices
from fedsense.arrays import Flags, Floats, Integers
from fedsense.errors import InputError
from fedsense.readings.quality import Quality
from fedsense.readings.signals import Kind
from fedsense.recovery.solver import Estimate
from fedsense.timeline.slots import LATEST, Step

_QUALITIES: tuple[Quality, ...] = "filled", "measured", "privatised", "suspect"
_CELLS_AT_ONCE = 50_000  # as Python's objects, which are ten times the size


class Block(NamedTuple):
    """One signal's values in consecutive slots.

    `times` is (slots,), and the other arrays (sensors, slots).
    """

    sensors: Sequence[int]
    times: Integers
    estimate: Estimate
    observed: Floats
    """NaN where nothing arrived."""
    noisy: Flags
    suspect: Flags


def declare(
    db: sqlite3.Connection, signal: str, unit: str, step: Step, kind: Kind | None = None
) -> None:
    stored = db.execute("SELECT step FROM signals WHERE name = ?", (signal,)).fetchone()
    if stored is not None and stored[0] != str(step):
        raise InputError(
            f"{signal} is stored at a step of {stored[0]}, not {step}. "
            "To go on at the new step and keep the old series, run `fedsense change-step`."
        )
    db.execute("REPLACE INTO signals VALUES (?, ?, ?, ?)", (signal, unit, str(step), kind))


def write(
    db: sqlite3.Connection, block: Block, wanted: Flags, final_before: int, *, live: bool
) -> None:
    """Store the `wanted` cells of `block`. Those before the time `final_before` are final."""
    reported = ~np.isnan(block.observed)
    kinds = np.select([~reported, block.suspect, block.noisy], [0, 3, 2], 1)
    parts = *block.estimate, np.array(_QUALITIES, object)[kinds], block.observed, 1 * reported
    wanted = wanted & ~_better_from_version_1(db, block, reported)
    if (earliest := bounds.earliest(db, block.sensors[0])) is not None:
        wanted &= block.times >= earliest
    sensors, times = np.broadcast_arrays(np.array(block.sensors)[:, None], block.times)
    columns = sensors, times, *parts, 1 * (times < final_before)
    for rows in np.array_split(np.arange(len(wanted)), 1 + wanted.size // _CELLS_AT_ONCE):
        cells = (column[rows][wanted[rows]].tolist() for column in columns)
        db.executemany(
            "REPLACE INTO series VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", zip(*cells, strict=True)
        )
    firsts, lasts = block.times[wanted.argmax(axis=1)], block.times[~wanted[:, ::-1].argmax(axis=1)]
    ranges = np.column_stack([block.sensors, firsts, lasts])[wanted.any(axis=1)]
    outbox.post_all(db, ranges.tolist(), live=live)


def finalise(db: sqlite3.Connection, sensors: Iterable[int], before: float = LATEST) -> None:
    """Make final, as they stand, the provisional values `before` a time."""
    provisional = "series INDEXED BY provisional"
    which = "NOT final AND sensor = ? AND time < ?"
    for sensor in sensors:
        query = f"SELECT min(time), max(time) FROM {provisional} WHERE {which}"
        first, last = db.execute(query, (sensor, before)).fetchone()
        if first is not None:
            db.execute(f"UPDATE {provisional} SET final = 1 WHERE {which}", (sensor, before))
            outbox.post(db, sensor, first, last, live=True)


def read(db: sqlite3.Connection, sensors: Sequence[int], times: Integers) -> tuple[Floats, Flags]:
    """(3, sensors, times) values, lows and highs, NaN if absent, and which had a sound reading."""
    columns = "value", "low", "high", "quality IN ('measured', 'privatised')"
    table = read_matrices(db, "series", columns, sensors, times)
    return table[:3], table[3] == 1


def value(db: sqlite3.Connection, sensor: int, time: int) -> float:
    """NaN if there is none."""
    query = "SELECT value FROM series WHERE sensor = ? AND time = ?"
    return next((found for (found,) in db.execute(query, (sensor, int(time)))), math.nan)


def latest(db: sqlite3.Connection, sensors: Iterable[int]) -> int | None:
    """The time of the newest value that any of `sensors` has."""
    query = "SELECT max(time) FROM series WHERE sensor = ?"
    times = [db.execute(query, (sensor,)).fetchone()[0] for sensor in sensors]
    return max((time for time in times if time is not None), default=None)


def _better_from_version_1(db: sqlite3.Connection, block: Block, reported: Flags) -> Flags:
    """The cells to leave alone, because their stored values rest on readings that we lack.

    Version 1 kept no observations. They come when the devices are upgraded, if they still can.
    """
    keep, support = np.zeros(reported.shape, bool), reported.sum(axis=0)
    rows = {sensor: row for row, sensor in enumerate(block.sensors)}
    found = db.execute(
        f"SELECT sensor, time, reported, support FROM series WHERE support > 0 "
        f"AND sensor IN ({', '.join(map(str, rows))}) AND time BETWEEN ? AND ?",
        (int(block.times[0]), int(block.times[-1])),
    ).fetchall()
    if found:
        sensors, times, was_reported, old_support = np.array(found).T
        cells = [rows[sensor] for sensor in sensors.tolist()], np.searchsorted(block.times, times)
        keep[cells] = (was_reported > 0) | (old_support > support[cells[1]])
    return keep & ~reported
