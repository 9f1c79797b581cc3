"""The aggregator's SQLite file. Times are seconds since 1970, and a slot's time is its start."""

import sqlite3
from pathlib import Path

from aggregator.store import adjustments, bounds, forecasts, health, outbox, positions
from fedsense.storage import database

FILE = "aggregator.db"

_MIGRATIONS = [
    """
    CREATE TABLE signals (name TEXT PRIMARY KEY, unit TEXT NOT NULL, step TEXT NOT NULL);
    CREATE TABLE sensors (
        id INTEGER PRIMARY KEY, signal TEXT NOT NULL, name TEXT NOT NULL, device TEXT NOT NULL,
        region INTEGER NOT NULL, latitude REAL, longitude REAL,
        since INTEGER,  -- the first slot of its series that is this shard's to store
        active INTEGER NOT NULL,  -- 0 once it has left; its series stays
        UNIQUE (signal, name)
    );
    CREATE TABLE series (
        sensor INTEGER, time INTEGER,
        value REAL NOT NULL, low REAL NOT NULL, high REAL NOT NULL,  -- with its 90% interval
        reported INTEGER NOT NULL,  -- whether the sensor had a reading in this slot
        support INTEGER NOT NULL,  -- how many of the region's sensors had one
        final INTEGER NOT NULL,
        revision INTEGER NOT NULL DEFAULT 0,  -- times that late readings repaired a final value
        PRIMARY KEY (sensor, time)
    ) WITHOUT ROWID;
    CREATE INDEX provisional ON series (sensor, time) WHERE NOT final;
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY, measurement TEXT, sensor INTEGER, region INTEGER, time INTEGER,
        value REAL, low REAL, high REAL, reported INTEGER, revision INTEGER
    );
    CREATE TABLE regions (
        signal TEXT, number INTEGER, solver TEXT, schedule BLOB, latest BLOB,
        PRIMARY KEY (signal, number)
    );
    CREATE TABLE fits (signal TEXT, number INTEGER, model BLOB, PRIMARY KEY (signal, number));
    CREATE TABLE devices (name TEXT PRIMARY KEY, hello BLOB NOT NULL, last_seen REAL);
    CREATE TABLE status (shard INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID
    """,
    """
    ALTER TABLE signals ADD kind TEXT;  -- how its values are averaged
    ALTER TABLE sensors ADD own INTEGER NOT NULL DEFAULT 1;  -- this shard stores its series
    ALTER TABLE sensors ADD period INTEGER;  -- the slots in each of its updates, once it has said
    ALTER TABLE sensors ADD journal INTEGER NOT NULL DEFAULT 0;  -- that its updates come from
    ALTER TABLE sensors ADD through INTEGER NOT NULL DEFAULT 0;  -- the last one's number
    -- Times whose values are still to be computed again, for the whole of a sensor's region.
    CREATE TABLE pending (sensor INTEGER, first INTEGER, stop INTEGER);
    CREATE INDEX pending_by_sensor ON pending (sensor);
    DROP TABLE regions;
    DROP TABLE fits;
    CREATE TABLE fits (signal TEXT, region INTEGER, fit BLOB, PRIMARY KEY (signal, region));
    CREATE TABLE observations (
        sensor INTEGER, time INTEGER,
        value REAL NOT NULL,  -- as the device published it
        noise_scale REAL NOT NULL,  -- of the Laplace noise in it, 0 if the sensor is public
        slots INTEGER NOT NULL,  -- how many slots this one value is the mean of
        PRIMARY KEY (sensor, time)
    ) WITHOUT ROWID;
    CREATE TABLE estimates (
        sensor INTEGER, time INTEGER,
        value REAL NOT NULL, low REAL NOT NULL, high REAL NOT NULL,  -- with its 90% interval
        quality TEXT NOT NULL,  -- measured, privatised, filled or suspect
        observed REAL,  -- what arrived for this slot
        reported INTEGER NOT NULL,  -- whether the sensor had a reading in it
        final INTEGER NOT NULL,
        -- For a value from version 1, which kept no observations: how many sensors it rests on.
        support INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (sensor, time)
    ) WITHOUT ROWID;
    INSERT INTO estimates
        SELECT sensor, time, value, low, high, 'filled', NULL, reported, final, support FROM series;
    DROP TABLE series;
    ALTER TABLE estimates RENAME TO series;
    CREATE INDEX provisional ON series (sensor, time) WHERE NOT final;
    """
    + ";".join(part.SCHEMA for part in (outbox, positions, adjustments, bounds, forecasts, health)),
    "CREATE TABLE status_details (shard INTEGER PRIMARY KEY, body BLOB NOT NULL)",
]


def connect(folder: Path | None) -> sqlite3.Connection:
    return database.connect(None if folder is None else folder / FILE, _MIGRATIONS)


def connect_readonly(folder: Path) -> sqlite3.Connection:
    return database.connect_to_tables(folder / FILE)
