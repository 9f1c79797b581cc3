"""Which rows of `series` InfluxDB has yet to be sent.

The outbox holds ranges of time, not values. Delivery reads the rows as they then are, so a request
never holds two versions of a point. Writers only append; only the delivery thread removes.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from fedsense.timeline.slots import Step

SCHEMA = """
    DROP TABLE outbox;
    DELETE FROM facts WHERE name = 'mirrored';
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY, lane INTEGER NOT NULL, sensor INTEGER NOT NULL,
        first INTEGER NOT NULL, last INTEGER NOT NULL
    );
    CREATE INDEX lanes ON outbox (lane);
    CREATE TABLE destination (  -- one row while InfluxDB is configured; see destination.py
        store TEXT NOT NULL, address TEXT NOT NULL, confirmed INTEGER, attempted INTEGER NOT NULL,
        round_row INTEGER NOT NULL, round_time REAL, forecast_row INTEGER NOT NULL
    );
    CREATE TABLE former_regions (sensor INTEGER NOT NULL, until INTEGER, region INTEGER NOT NULL);
    CREATE INDEX former_regions_by_sensor ON former_regions (sensor);
    CREATE TRIGGER region_changed AFTER UPDATE OF region ON sensors WHEN new.region != old.region
    BEGIN
        INSERT INTO former_regions
        SELECT old.id, max(time), old.region FROM series WHERE sensor = old.id;
    END
"""


class Lane(IntEnum):
    """A lane is served only while those before it are empty."""

    LIVE = 0
    BACKLOG = 1
    REFUSED = 2  # by a server that may take them once it is mended


class Range(NamedTuple):
    """A sensor's slots, from the time `first` to the time `last`, both included."""

    sensor: int
    first: int
    last: int


class Waiting(NamedTuple):
    """Some of one sensor's rows in the outbox, and the ranges that they add up to, newest first."""

    ids: list[int]
    ranges: list[Range]


def post(db: sqlite3.Connection, sensor: int, first: int, last: int, *, live: bool) -> None:
    """Have these slots sent. Call it in the transaction that changes them.

    `live` slots go ahead of all others. With no InfluxDB configured, nothing is kept.
    """
    post_all(db, [(int(sensor), int(first), int(last))], live=live)


def post_all(db: sqlite3.Connection, ranges: Iterable[Sequence[int]], *, live: bool) -> None:
    if db.execute("SELECT 1 FROM destination").fetchone():
        add(db, Lane.LIVE if live else Lane.BACKLOG, ranges)


def post_everything(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM outbox WHERE lane != ?", (Lane.LIVE,))
    db.execute(
        "INSERT INTO outbox (lane, sensor, first, last) SELECT ?, id, "
        "(SELECT min(time) FROM series WHERE sensor = id), "
        "(SELECT max(time) FROM series WHERE sensor = id) "
        "FROM sensors WHERE EXISTS (SELECT 1 FROM series WHERE sensor = id)",
        (Lane.BACKLOG,),
    )


def has_live(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM outbox WHERE lane = ? LIMIT 1", (Lane.LIVE,)).fetchone())


def newest(db: sqlite3.Connection, lane: Lane, limit: int = -1) -> list[Waiting]:
    """The rows that were last added to `lane`, by sensor."""
    rows = db.execute(
        "SELECT outbox.id, sensor, first, last, signal FROM outbox "
        "JOIN sensors ON sensors.id = sensor WHERE lane = ? ORDER BY outbox.id DESC LIMIT ?",
        (lane, limit),
    )
    found: dict[tuple[int, str], Waiting] = defaultdict(lambda: Waiting([], []))
    for number, sensor, first, last, signal in rows:
        waiting = found[sensor, signal]
        waiting.ids.append(number)
        waiting.ranges.append(Range(sensor, first, last))
    steps = _steps(db)
    return [Waiting(ids, merged(ranges, steps[key[1]])) for key, (ids, ranges) in found.items()]


def add(
    db: sqlite3.Connection, lane: Lane, ranges: Iterable[Sequence[int]], *, behind: bool = False
) -> None:
    """Put ranges at the head of a lane, or `behind` all that wait in it."""
    number = "(SELECT min(id) - 1 FROM outbox)" if behind else "NULL"
    db.executemany(f"INSERT INTO outbox VALUES ({number}, {lane:d}, ?, ?, ?)", ranges)


def remove(db: sqlite3.Connection, ids: Iterable[int]) -> None:
    db.executemany("DELETE FROM outbox WHERE id = ?", zip(ids))


def compact(db: sqlite3.Connection) -> None:
    """Join the ranges that touch, so that the outbox doesn't grow with the length of an outage."""
    for lane in Lane:
        for ids, ranges in newest(db, lane):
            if len(ranges) < len(ids):
                remove(db, ids)
                add(db, lane, ranges)


def pending(db: sqlite3.Connection) -> int:
    """How many slots the ranges span. A slot counts once for each range that holds it."""
    rows = db.execute(
        "SELECT signal, count(*), total(last - first) FROM outbox "
        "JOIN sensors ON sensors.id = sensor GROUP BY signal"
    ).fetchall()
    steps = _steps(db)
    return sum(count + round(seconds / steps[signal]) for signal, count, seconds in rows)


def merged(ranges: Iterable[Range], step: int) -> list[Range]:
    """One sensor's ranges, newest first, with those joined that have no slot between them."""
    joined: list[Range] = []
    for each in sorted(ranges):
        if joined and each.first - joined[-1].last < 1.5 * step:  # months differ in length
            joined[-1] = joined[-1]._replace(last=max(joined[-1].last, each.last))
        else:
            joined.append(each)
    return joined[::-1]


def _steps(db: sqlite3.Connection) -> dict[str, int]:
    return {name: Step(step).seconds for name, step in db.execute("SELECT name, step FROM signals")}
