"""Reading a table that has a row for each sensor and time as arrays."""

import sqlite3
from collections.abc import Sequence
from itertools import chain

import numpy as np

from fedsense.arrays import Floats, Integers


def read_matrices(
    db: sqlite3.Connection,
    table: str,
    columns: Sequence[str],
    sensors: Sequence[int],
    times: Integers,
) -> Floats:
    """(columns, sensors, times), NaN where there is no row. `times` are in order.

    The `columns` are SQL expressions that are never NULL.
    """
    matrices = np.full((len(columns), len(sensors), len(times)), np.nan)
    if not len(times):
        return matrices
    step = np.gcd.reduce(np.diff(times)) or 1
    rows = db.execute(
        f"SELECT sensor, time, {', '.join(columns)} FROM {table} WHERE time BETWEEN ?1 AND ?2 "
        f"AND (time - ?1) % ?3 = 0 AND sensor IN ({', '.join(map(str, sensors))})",
        (int(times[0]), int(times[-1]), int(step)),
    )
    sensor, time, *cells = (
        np.fromiter(chain.from_iterable(rows), float).reshape(-1, 2 + len(columns)).T
    )
    order, at = np.argsort(sensors), np.asarray(times.searchsorted(time))
    row, asked = order[np.sort(sensors).searchsorted(sensor)], times[at] == time
    matrices[:, row[asked], at[asked]] = np.array(cells)[:, asked]
    return matrices
