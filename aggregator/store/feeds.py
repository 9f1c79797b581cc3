"""Training rounds and forecasts, which go to InfluxDB beside the series, each from a bookmark."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from influxdb_client import Point

from aggregator.store import forecasts, points
from aggregator.store.sender import BATCH
from aggregator.training import state

_METRICS = ("sites", "loss", "accuracy", "validation_accuracy", "epsilon")


class Unsent(NamedTuple):
    """The next `lines`, and the columns of `destination` to set once they are sent."""

    lines: list[str]
    bookmark: dict[str, float]


class PointFeed(Protocol):
    def is_due(self, db: sqlite3.Connection) -> bool: ...

    def pending(self, db: sqlite3.Connection) -> int: ...

    def unsent(self, db: sqlite3.Connection) -> Unsent: ...


class RoundsFeed:
    """The feed of training rounds to InfluxDB.

    The bookmark's time tells whether training.db has since been replaced.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def is_due(self, db: sqlite3.Connection) -> bool:
        return bool(self._rows(db))

    def pending(self, db: sqlite3.Connection) -> int:
        return len(self._rows(db))

    def unsent(self, db: sqlite3.Connection) -> Unsent:
        rows, lines = self._rows(db), []
        for _, time, job, number, *values in rows:
            # Times are whole seconds and rounds can be quicker, so the round is a tag.
            point = Point("training").tag("job", job).tag("round", number).time(int(time), "s")
            for name, value in zip(_METRICS, values, strict=True):
                point.field(name, value)
            lines.append(point.to_line_protocol())
        return Unsent(lines, {"round_row": rows[-1][0], "round_time": rows[-1][1]} if rows else {})

    def _rows(self, db: sqlite3.Connection) -> list[Any]:
        if not (self._folder / state.FILE).exists():
            return []
        last = db.execute("SELECT round_row, round_time FROM destination").fetchone()
        with state.reading(self._folder) as training:
            same = training.execute("SELECT 1 FROM rounds WHERE (rowid, time) = (?, ?)", last)
            return training.execute(
                f"SELECT rowid, time, job, number, {', '.join(_METRICS)} FROM rounds "
                "WHERE rowid > ? ORDER BY rowid LIMIT ?",
                (last[0] if same.fetchone() else 0, BATCH),
            ).fetchall()


class Forecasts:
    """Only a sensor's newest is sent. With no `region` tag, it always replaces the one before."""

    _UNSENT = (
        "FROM forecasts CROSS JOIN sensors ON sensors.id = sensor "
        "WHERE forecasts.id > (SELECT forecast_row FROM destination) "
        f"AND own AND active AND {forecasts.IS_NEWEST}"
    )

    def is_due(self, db: sqlite3.Connection) -> bool:
        return bool(db.execute(f"SELECT 1 {self._UNSENT} LIMIT 1").fetchone())

    def pending(self, db: sqlite3.Connection) -> int:
        (size,) = db.execute(f"SELECT total(length(estimate)) {self._UNSENT}").fetchone()
        return int(size) // (3 * 8)  # three float64s to a point

    def unsent(self, db: sqlite3.Connection) -> Unsent:
        columns, unsent = "forecasts.id, signal, name, issued, step, estimate", Unsent([], {})
        with closing(db.execute(f"SELECT {columns} {self._UNSENT} ORDER BY 1")) as rows:
            for number, signal, name, issued, step, estimate in rows:
                unsent.bookmark["forecast_row"] = number
                times, table = forecasts.unpack(issued, step, estimate)
                unsent.lines.extend(
                    f"forecast{points.tags(signal, name)} "
                    f"value={value!r},low={low!r},high={high!r},issued={issued}i {time}"
                    for time, (value, low, high) in zip(times, table.T.tolist(), strict=True)
                )
                if len(unsent.lines) + len(times) > BATCH:
                    break
        return unsent
