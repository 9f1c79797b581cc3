"""The record of what sensors have published. Every stored estimate can be computed from it."""

import sqlite3
from collections.abc import Iterable, Sequence

from aggregator.store.matrices import read_matrices
from fedsense.arrays import Floats, Integers
from fedsense.protocol.recovery import Update
from fedsense.timeline.slots import Step


def add(db: sqlite3.Connection, sensor: int, step: Step, updates: Iterable[Update]) -> None:
    """Store a sensor's `updates`. A slot keeps the first value that arrives for it."""
    db.executemany(
        "INSERT OR IGNORE INTO observations VALUES (?, ?, ?, ?, ?)",
        (
            (sensor, step.start(slot), update.value, update.noise_scale, len(slots))
            for update in updates
            for slots in [update.slots]
            for slot in slots
        ),
    )


def read(db: sqlite3.Connection, sensors: Sequence[int], times: Integers) -> Floats:
    """(3, sensors, times): each value, its noise scale and how many slots share it; NaN in gaps.

    `times` are the starts of consecutive slots.
    """
    return read_matrices(db, "observations", ("value", "noise_scale", "slots"), sensors, times)


def extent(db: sqlite3.Connection, sensor: int) -> tuple[int, int] | None:
    """The times of a sensor's first and last observations."""
    first, last = db.execute(
        "SELECT (SELECT min(time) FROM observations WHERE sensor = ?1), "
        "(SELECT max(time) FROM observations WHERE sensor = ?1)",
        (sensor,),
    ).fetchone()
    return None if first is None else (first, last)
