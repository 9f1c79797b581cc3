"""The latest word on each region's sensors: what is wrong with them, and how they read."""

import sqlite3

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from fedsense.recovery.health.report import GainAndOffset, Health, Problem

SCHEMA = (
    "CREATE TABLE health (signal TEXT, region INTEGER, body BLOB, PRIMARY KEY (signal, region))"
)


class SensorProblem(Struct, frozen=True):
    """It lasted from the time `since` to `until`, which is None while it goes on."""

    signal: str
    sensor: str
    problem: Problem
    since: int
    until: int | None
    evidence: str


class RegionHealth(Struct, frozen=True, tag=True):
    """From the values before the time `time`. Its findings are dated by times, not by slots."""

    signal: str
    region: int
    time: int
    health: Health


class SensorHealth(Struct, frozen=True):
    """The latest assessment of one sensor.

    `problems` include those that ended lately. `assessed` is None if it never has been.
    """

    signal: str
    sensor: str
    region: int
    assessed: int | None
    problems: list[SensorProblem]
    calibration: GainAndOffset | None
    drift_judged: bool


def save(db: sqlite3.Connection, health: RegionHealth) -> None:
    row = health.signal, health.region, msgspec.json.encode(health)
    db.execute("REPLACE INTO health VALUES (?, ?, ?)", row)


def regions(db: sqlite3.Connection) -> dict[tuple[str, int], RegionHealth]:
    if db.execute("PRAGMA user_version").fetchone() == (1,):
        return {}
    rows = db.execute("SELECT signal, region, body FROM health")
    return {row[:2]: msgspec.json.decode(row[2], type=RegionHealth) for row in rows}


def of_region(db: sqlite3.Connection, signal: str, region: int) -> RegionHealth | None:
    rows = db.execute("SELECT body FROM health WHERE (signal, region) = (?, ?)", (signal, region))
    return next((msgspec.json.decode(body, type=RegionHealth) for (body,) in rows), None)


def sensors(db: sqlite3.Connection) -> list[SensorHealth]:
    """Every sensor that is in the network now, by signal and name."""
    known, found = regions(db), []
    query = "SELECT signal, name, region FROM sensors WHERE active ORDER BY signal, name"
    for signal, name, number in db.execute(query):
        if (region := known.get((signal, number))) is None or name not in region.health.sensors:
            found.append(SensorHealth(signal, name, number, None, [], None, drift_judged=False))
            continue
        health = region.health
        problems = [SensorProblem(signal, *astuple(f)) for f in health.findings if f.sensor == name]
        calibration, judged = health.calibrations.get(name), name not in health.unjudged
        found.append(SensorHealth(signal, name, number, region.time, problems, calibration, judged))
    return found


def current_problems(db: sqlite3.Connection) -> list[SensorProblem]:
    return [p for sensor in sensors(db) for p in sensor.problems if p.until is None]
