"""alerts.db in the state folder: every alert, its two events, and how far each receiver has got."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from fedsense.storage import database

log = logging.getLogger(__name__)

FILE = "alerts.db"
KEPT = 400 * 86_400
"""Seconds for which a resolved alert is kept: a year, and time to report on it."""

_MIGRATIONS = [
    """
    CREATE TABLE alerts (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        kind TEXT NOT NULL, rule TEXT NOT NULL, subject TEXT NOT NULL, basis TEXT NOT NULL,
        message TEXT NOT NULL, since REAL NOT NULL, fired REAL NOT NULL,
        until REAL, resolved REAL
    );
    CREATE INDEX by_rule ON alerts (kind, rule, resolved);
    CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, firing INTEGER NOT NULL,
        text TEXT NOT NULL
    );
    CREATE TABLE receivers (digest TEXT PRIMARY KEY, through INTEGER NOT NULL, error TEXT);
    CREATE TABLE rules (title TEXT PRIMARY KEY, added REAL NOT NULL)
    """
]

Kind = Literal[
    "LimitPassed",
    "LimitLikely",
    "DeviceSilent",
    "SensorSilent",
    "SensorSick",
    "RegionSilent",
    "RegionStalled",
    "StoreStalled",
    "NetworkDown",
]
Basis = Literal["measured", "partly filled", "filled", "forecast", "status"]
"""What an alert rests on: readings, estimates, or what the aggregator knows of the network."""


class AlertCause(Struct, frozen=True):
    """Something that is wrong with a `subject`, and `since` when. `rule` is a limit's title."""

    kind: Kind
    rule: str
    subject: str
    basis: Basis
    message: str
    since: float


class Alert(AlertCause, frozen=True):
    """It lasted from `since` to `until`, which were noticed at `fired` and `resolved`."""

    id: int
    fired: float
    until: float | None
    resolved: float | None


class ReceiverStatus(Struct, frozen=True):
    """A line of `notify_file`, the events that it has yet to be sent, and why."""

    waiting: int
    error: str | None


def connect(folder: Path) -> sqlite3.Connection:
    return database.connect(folder / FILE, _MIGRATIONS)


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """The history, which is empty if no aggregator has kept one."""
    if (folder / FILE).exists():
        with closing(database.connect_readonly(folder / FILE)) as db:
            if db.execute("PRAGMA user_version").fetchone()[0]:  # 0 while it is being created
                yield db
                return
    with closing(database.connect(None, _MIGRATIONS)) as db:
        yield db


def newest(db: sqlite3.Connection, *, firing: bool | None, limit: int = -1) -> list[Alert]:
    condition = {True: "resolved IS NULL", False: "resolved IS NOT NULL", None: "1"}[firing]
    return _select(db, f"{condition} ORDER BY id DESC LIMIT ?", limit)


def of_rule(db: sqlite3.Connection, kind: Kind, rule: str, ended_after: float) -> list[Alert]:
    """Those that are firing or have ended lately, oldest first."""
    condition = "kind = ? AND rule = ? AND (resolved IS NULL OR until > ?) ORDER BY id"
    return _select(db, condition, kind, rule, ended_after)


def fire(db: sqlite3.Connection, finding: AlertCause, now: float) -> Alert:
    cursor = db.execute(
        "INSERT INTO alerts (kind, rule, subject, basis, message, since, fired) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        (*astuple(finding), now),
    )
    (alert,) = _select(db, "id = ?", cursor.lastrowid)
    text = f"Alert {alert.id} is firing: {alert.message}"
    db.execute("INSERT INTO events VALUES (NULL, ?, 1, ?)", (now, text))
    log.warning("%s", text)
    return alert


def resolve(db: sqlite3.Connection, alert: Alert, how: str, until: float, now: float) -> None:
    db.execute("UPDATE alerts SET until = ?, resolved = ? WHERE id = ?", (until, now, alert.id))
    text = f"Alert {alert.id} is resolved: {how}"
    db.execute("INSERT INTO events VALUES (NULL, ?, 0, ?)", (now, text))
    log.info("%s", text)


def forget_old(db: sqlite3.Connection, now: float) -> None:
    db.execute("DELETE FROM alerts WHERE resolved < ?", (now - KEPT,))
    db.execute("DELETE FROM events WHERE time < ?", (now - KEPT,))


def receivers(db: sqlite3.Connection) -> list[ReceiverStatus]:
    waiting = "SELECT count(*) FROM events WHERE id > through"
    rows = db.execute(f"SELECT ({waiting}), error FROM receivers ORDER BY rowid")
    return [ReceiverStatus(*row) for row in rows]


def _select(db: sqlite3.Connection, condition: str, *parameters: object) -> list[Alert]:
    query = f"SELECT {', '.join(Alert.__struct_fields__)} FROM alerts WHERE {condition}"
    return [Alert(*row) for row in db.execute(query, parameters)]
